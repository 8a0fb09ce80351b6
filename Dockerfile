# An image that serves a saved detector, without torch. docs/deployment.md shows how to run it.
# tests/check_dockerfile.py follows these lines, so it must know each instruction.
FROM python:3.11-slim
WORKDIR /app
COPY pyproject.toml README.md source/
COPY srlood source/srlood
RUN python -m venv venv \
    && venv/bin/pip install --quiet --no-cache-dir './source[serve]' \
    && rm -r source
ENV PATH=/app/venv/bin:$PATH SRLOOD_SERVE_HOST=0.0.0.0 SRLOOD_SERVE_PORT=8000
# A number, so that Kubernetes can tell that it isn't root.
USER 65532:65532
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client, os; \
server = http.client.HTTPConnection('127.0.0.1', os.environ['SRLOOD_SERVE_PORT']); \
server.request('GET', '/health'); raise SystemExit(server.getresponse().status != 200)"]
ENTRYPOINT ["srlood"]
CMD ["serve", "/models/export"]

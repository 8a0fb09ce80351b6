# AllenNLP needs torch below 1.13, and so Python 3.10, in an environment of its own. conda-forge
# supplies that Python, a CPU-sized torch, and spaCy's model, which PyPI lacks.
ALLENNLP_ENV := .venv-allennlp
ALLENNLP_CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
ALLENNLP_INTO = --yes --prefix "$(CURDIR)/$(ALLENNLP_ENV)"
ALLENNLP_FROM = --override-channels --channel conda-forge

.PHONY: allennlp
allennlp: $(ALLENNLP_ENV)/.built

$(ALLENNLP_ENV)/.built: allennlp.mk
	@test -n "$(ALLENNLP_CONDA)" || \
		{ echo "error: make allennlp needs micromamba, mamba or conda on PATH" >&2; exit 2; }
	rm -rf $(ALLENNLP_ENV)
	"$(ALLENNLP_CONDA)" create $(ALLENNLP_INTO) $(ALLENNLP_FROM) \
		python=3.10 pip pytorch-cpu=1.12.1 torchvision=0.13 'numpy<2'
# By address, because by name conda would want its own spaCy too, even with --no-deps.
	model=$$("$(ALLENNLP_CONDA)" search --json $(ALLENNLP_FROM) spacy-model-en_core_web_sm=3.3 \
		| sed -n 's/.*"url": "\([^"]*\)".*/\1/p' | tail -n 1) && \
		"$(ALLENNLP_CONDA)" install $(ALLENNLP_INTO) "$${model:?was not found on conda-forge}"
	$(ALLENNLP_ENV)/bin/python -I -m pip install --prefer-binary \
		allennlp-models==2.10.1 'spacy==3.3.*' 'numpy<2'
	touch $@

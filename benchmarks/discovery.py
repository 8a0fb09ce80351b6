"""`discover` against k-means on untuned embeddings, on BANKING's 27 unknown intents.

python -m benchmarks.discovery models/banking50-instant-0

Both group the unknown test texts that a detector rejects. K-means is told how many intents there
are, and is the mean of five seeds.
"""

import sys

import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from research.data.corpora import load_corpus
from srlood import Detector, discover


def compare(detector, intents):
    def row(method, texts, groups):
        truth = intents[texts]
        figures = {"NMI": normalized_mutual_info_score, "ARI": adjusted_rand_score}
        scores = {name: 100 * metric(truth, groups) for name, metric in figures.items()}
        return {"method": method, "texts": len(texts), "groups": len(set(groups)), **scores}

    count = intents.nunique()
    for method, groups in (("discover", None), (f"discover --groups {count}", count)):
        table = discover(detector, intents.index, groups).table
        yield row(method, texts := table["text"].tolist(), table["group"])
    untuned = detector.classifier.extract(detector.inputs_of(texts)).untuned
    for seed in range(5):
        yield row(
            "k-means", texts, KMeans(count, n_init=10, random_state=seed).fit_predict(untuned)
        )


if __name__ == "__main__":
    unknown = load_corpus("banking27").query("split == 'test'")
    intents = unknown.drop_duplicates("text").set_index("text")["label"]
    rows = [row for model in sys.argv[1:] for row in compare(Detector.load(model), intents)]
    print(pd.DataFrame(rows).groupby("method").mean().round(1).to_string())

"""One run's figures, clean and under noise."""

from pipelines.slots.params import Params, Run, run_stage, sentences
from srlood.atomic import write_json
from srlood.slots.tagger import SlotTagger


def main(params: Params, run: Run) -> None:
    words, tags = zip(*sentences(run.dataset, params.run.score_on), strict=True)
    write_json(run.result, SlotTagger.load(run.model).evaluate(words, tags).to_dict())


if __name__ == "__main__":
    run_stage(main)

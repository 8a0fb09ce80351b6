# `dvc repro pipelines/slots/dvc.yaml` runs the block `run`. See docs/cmda.md for the presets.

# A source is a public corpus, or a folder in data/own with train.*, test.* and perhaps validation.*.
datasets:
  sample: {source: data/sample/slots, open_types: [dish, restaurant, place]}
  snips:
    source: snips
    open_types:
      [playlist, entity_name, poi, restaurant_name, geographic_poi, album, track, object_name, movie_name]
  mit_restaurant:
    source: mit_restaurant
    open_types: [Restaurant_Name, Amenity, Location, Dish]

infill:
  lesson_size: 3000 # training sentences that show BART the slot types. The paper has none.

run:
  datasets: [sample]
  runs:
    - {method: crf, seed: 0, reads: texts}
    - {method: light, seed: 0, reads: texts}
    - {method: cmda, seed: 0, reads: fillings}
  score_on: test
  adapt:
    model: facebook/bart-base
    text: data/sample/slots/train.conll
    epochs: 1
    batch_size: 8
    learning_rate: 1.0e-5
  train:
    backbone: compact
    encoder: sentence-transformers/all-MiniLM-L6-v2
    epochs: 12

bilstm: # the paper's main table and ablation
  datasets: [snips, mit_restaurant]
  runs:
    - {method: crf, seed: 0, reads: texts}
    - {method: crf, seed: 1, reads: texts}
    - {method: crf, seed: 2, reads: texts}
    - {method: noise, seed: 0, reads: texts}
    - {method: noise_cw, seed: 0, reads: texts}
    - {method: ovslot, seed: 0, reads: texts}
    - {method: nat_augment, seed: 0, reads: texts}
    - {method: nat_stability, seed: 0, reads: texts}
    - {method: love, seed: 0, reads: texts}
    - {method: cmda, seed: 0, reads: fillings}
    - {method: cmda, seed: 1, reads: fillings}
    - {method: cmda, seed: 2, reads: fillings}
    - {method: cmda_no_word, seed: 0, reads: fillings}
    - {method: cmda_no_slot, seed: 0, reads: texts}
    - {method: cmda_no_contrast, seed: 0, reads: fillings}
  score_on: test
  adapt: # cut down for a CPU
    model: facebook/bart-base
    text: twitter
    max_texts: 3000
    epochs: 1
    batch_size: 32
    learning_rate: 3.0e-5
  train:
    backbone: bilstm
    epochs: 20
    head_learning_rate: 5.0e-3
    max_grad_norm: 5
    choose_by: f1_ov

bert: # the paper's other backbone, for a GPU
  datasets: [snips, mit_restaurant]
  runs:
    - {method: crf, seed: 0, reads: texts}
    - {method: crf, seed: 1, reads: texts}
    - {method: crf, seed: 2, reads: texts}
    - {method: cmda, seed: 0, reads: fillings}
    - {method: cmda, seed: 1, reads: fillings}
    - {method: cmda, seed: 2, reads: fillings}
  score_on: test
  adapt: {model: facebook/bart-base, text: twitter, epochs: 3, batch_size: 8, learning_rate: 1.0e-5}
  train:
    backbone: transformer
    encoder: google-bert/bert-base-uncased
    epochs: 5
    learning_rate: 3.0e-5
    head_learning_rate: 1.0e-3
    choose_by: f1_ov

small: # the same with a small transformer, briefly, for a CPU
  datasets: [snips, mit_restaurant]
  runs:
    - {method: crf, seed: 0, reads: texts}
    - {method: cmda, seed: 0, reads: fillings}
  score_on: test
  adapt:
    model: facebook/bart-base
    text: twitter
    max_texts: 3000
    epochs: 1
    batch_size: 32
    learning_rate: 3.0e-5
  train:
    backbone: compact
    epochs: 2
    learning_rate: 2.0e-4

default: # what `srlood slots fit` does, beside the same backbone trained plainly
  datasets: [snips, mit_restaurant]
  runs:
    - {method: crf, seed: 0, reads: texts}
    - {method: light, seed: 0, reads: texts}
  score_on: test
  adapt: null
  train:
    backbone: compact

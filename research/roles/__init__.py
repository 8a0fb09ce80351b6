"""Training the role tagger, and the AllenNLP back end."""

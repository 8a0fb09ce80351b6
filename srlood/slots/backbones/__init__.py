"""Three ways from words to states.

Each turns sentences into tensors, the last of them the words' mask (`inputs`); those into
embeddings that a method may push (`embed`); and those into a state for each word (`forward`).
"""

from srlood.slots.backbones.bilstm import BiLSTM
from srlood.slots.backbones.transformers import Compact, Transformer

Backbone = Transformer | BiLSTM
BACKBONES: dict[str, type[Backbone]] = {
    "compact": Compact,
    "transformer": Transformer,
    "bilstm": BiLSTM,
}

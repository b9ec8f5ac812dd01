"""How the memos store a photo's patches, a question's grounding and its answers. Numbers are little-endian.

Patches are a matrix `[P, C]`: two uint32 for its shape, a float32 scale for each column, and int8 values.
A grounding is three uint32 (edges, phrases and width), the float16 matches, the uint16 edges, the float16
summary, and the transposed word states as such a matrix. Its answers have a memo of their own, which older
caches lack. They are a MessagePack list of pairs of a text and the log of its chance.
"""

import struct

import msgspec
import numpy as np

from dcgcn_preprocess.cache.rounding import RoundedGrounding, RoundedMatrix, rounded_answers
from dcgcn_preprocess.records.grounding import Grounding, OwnAnswers

_MATRIX_HEADER = struct.Struct("<2I")
_GROUNDING_HEADER = struct.Struct("<3I")
_ANSWERS = msgspec.msgpack.Decoder(OwnAnswers)


def encode_patches(patches: np.ndarray) -> bytes:
    return _encode_matrix(RoundedMatrix.of(patches))


def decode_patches(record: bytes | memoryview) -> np.ndarray:
    """`[P, C]` float32."""
    return _decode_matrix(record).values()


def encode_grounding(grounding: Grounding) -> bytes:
    states, summary, edge_index, matches, _ = RoundedGrounding.of(grounding)
    header = _GROUNDING_HEADER.pack(*matches.shape, len(summary))
    arrays = matches, edge_index, summary
    return b"".join([header, *(each.tobytes() for each in arrays), _encode_matrix(states)])


def decode_grounding(record: bytes | memoryview) -> Grounding:
    edges, phrases, width = _GROUNDING_HEADER.unpack_from(record)
    # The three arrays all have values of two bytes, so they are read as one.
    values = np.frombuffer(record, "<f2", edges * (phrases + 2) + width, _GROUNDING_HEADER.size)
    matches, edge_index, summary = np.split(values, [edges * phrases, edges * (phrases + 2)])
    return RoundedGrounding(
        transposed_states=_decode_matrix(record[_GROUNDING_HEADER.size + values.nbytes :]),
        summary=summary,
        edge_index=edge_index.view("<u2").reshape(2, edges),
        matches=matches.reshape(edges, phrases),
    ).values()


def encode_answers(grounding: Grounding) -> bytes:
    return msgspec.msgpack.encode(rounded_answers(grounding.answers))


def decode_answers(record: bytes | memoryview) -> OwnAnswers:
    return _ANSWERS.decode(record)


def _encode_matrix(matrix: RoundedMatrix) -> bytes:
    return _MATRIX_HEADER.pack(*matrix.steps.shape) + matrix.scales.tobytes() + matrix.steps.tobytes()


def _decode_matrix(record: bytes | memoryview) -> RoundedMatrix:
    rows, columns = _MATRIX_HEADER.unpack_from(record)
    scales = np.frombuffer(record, "<f4", columns, _MATRIX_HEADER.size)
    steps = np.frombuffer(record, np.int8, offset=_MATRIX_HEADER.size + scales.nbytes)
    return RoundedMatrix(steps.reshape(rows, columns), scales)

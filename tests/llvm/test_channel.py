import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.errors import CompileError
from compiler_opt.llvm.channel import Reader

HEADER = {
    'features': [
        {'name': 'a', 'type': 'int64_t', 'shape': [1]},
        {'name': 'b', 'type': 'float', 'shape': [1, 2]},
    ],
    'advice': {'name': 'choice', 'type': 'int64_t', 'shape': [1]},
}
OPENING = json.dumps(HEADER).encode() + b'\n'


class Echo:
    def __init__(self):
        self.asked = []

    def begin(self, header):
        assert header.names == ['a', 'b']

    def advise(self, record, context):
        self.asked.append((context, record))
        return record[:8]


def message(index, record):
    return b'{"observation": %d}\n' % index + record + b'\n'


awkward = st.sampled_from([b'\n' * 16, b'{"observation":\n', struct.pack('=qff', 10, 1, 2)])
records = st.lists(st.binary(min_size=16, max_size=16) | awkward, max_size=6)


@given(records, records, st.lists(st.integers(0, 900)))
def test_any_split_of_the_bytes_gives_the_same_answers(first, second, cuts):
    stream = b''.join(
        OPENING + b'{"context": "%s"}\n' % name + b''.join(map(message, range(9), part))
        for name, part in ((b'f', first), (b'g', second))
    )
    echo, cuts = Echo(), sorted(cuts)
    reader = Reader(echo)
    replies = [reader.feed(stream[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert echo.asked == [('f', r) for r in first] + [('g', r) for r in second]
    assert b''.join(replies) == b''.join(record[:8] for record in first + second)
    assert not reader.mid_message


@given(records, st.data())
def test_any_truncation_answers_only_whole_records_and_is_noticed(sent, data):
    messages = [OPENING, *map(message, range(9), sent)]
    ends = [len(b''.join(messages[: count + 1])) for count in range(len(messages))]
    cut, echo = data.draw(st.integers(0, ends[-1])), Echo()
    reader = Reader(echo)
    reader.feed(b''.join(messages)[:cut])
    assert [record for _, record in echo.asked] == sent[: sum(end <= cut for end in ends[1:])]
    assert reader.mid_message == (cut not in (0, *ends))


@pytest.mark.parametrize(
    'stream',
    [b'noise\n', b'[]\n', message(0, b'x' * 16), OPENING + message(0, b'x' * 17), b'x' * (2 << 20)],
    ids=['noise', 'list', 'no header', 'long record', 'endless line'],
)
def test_nonsense_is_a_failed_compile(stream):
    with pytest.raises(CompileError):
        Reader(Echo()).feed(stream)

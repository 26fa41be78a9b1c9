"""The inverted index, against BM25 worked out the slow way."""

import math
from datetime import UTC, date, datetime, time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode.recall.index import Index, pack_terms, unpack_terms
from contextmode.recall.periods import periods_in

TERMS = st.sampled_from([1, 2, 3, 4, 5, 2**31, 2**32 - 1])
DOCUMENTS = st.lists(st.lists(TERMS, max_size=12), min_size=1, max_size=20)
QUERIES = st.dictionaries(TERMS, st.floats(0.1, 2))


def indexed(*batches):
    index = Index()
    for batch in batches:
        index.extend([pack_terms(document) for document in batch])
    return index


def bm25(documents, query):
    usual_length = sum(map(len, documents)) / len(documents)

    def gain(term, document):
        rarity = math.log((len(documents) + 1) / (sum(term in other for other in documents) + 0.5))
        count = document.count(term)
        return rarity * 2 * count / (count + 0.5 + 0.5 * min(len(document) / usual_length, 2))

    return [sum(query[term] * gain(term, d) for term in query if term in d) for d in documents]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(DOCUMENTS, DOCUMENTS, QUERIES)
def test_scores_are_bm25_however_documents_were_batched_and_whatever_came_later(earlier, later, query):
    index = indexed(earlier, *[[document] for document in later])
    assert index.search(query)[0].tolist() == pytest.approx(bm25(earlier + later, query))
    assert index.first(len(earlier)).search(query)[0].tolist() == pytest.approx(bm25(earlier, query))


def test_a_rare_term_is_found_on_either_side_of_a_merge():
    index = indexed([[7, number + 100] for number in range(3000)], [[100, 8]])
    assert index.search({100: 1})[0].nonzero()[0].tolist() == [0, 3000]
    assert index.frequencies(np.array([7, 8, 9, 100])).tolist() == [3000, 1, 0, 2]


def test_terms_come_back_as_they_were_packed():
    assert unpack_terms(pack_terms([3, 2**32 - 1, 3])) == [3, 2**32 - 1, 3]


@pytest.mark.parametrize(
    ("question", "day"),
    [
        ("What did I cook on 3 May 2025?", date(2025, 5, 3)),
        ("And in February?", date(2026, 2, 20)),
        ("Who called two weeks ago?", date(2026, 2, 24)),
        ("Where was I last Friday?", date(2026, 3, 6)),
        ("3月2日我说了什么？", date(2026, 3, 2)),
        ("两个月前去了哪里？", date(2026, 1, 10)),
        ("May I ask something?", None),
    ],
)
def test_a_question_points_to_the_days_that_it_names(question, day):
    periods = periods_in(question, datetime(2026, 3, 10, 15, tzinfo=UTC))
    noon = day and datetime.combine(day, time(12), UTC).timestamp()
    assert any(start <= noon < end for start, end in periods) if day else not periods

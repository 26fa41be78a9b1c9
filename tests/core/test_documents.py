"""Retrieval mode."""

import pytest

from contextmode import ContextMode, Document, Policy
from contextmode.adapters import select_passages
from tests.core.chats import new_session, say, section, sent, small_talk

SCORED = [
    Document(f"The {name} passage.", name, score)
    for name, score in [("none", None), ("low", 0.03), ("fair", 0.8), ("high", 7.2), ("nan", float("nan"))]
]


def sources(prompt):
    return [block.source for block in prompt.blocks if block.section == "documents"]


@pytest.mark.parametrize("order", [range(8), range(7, -1, -1), [3, 7, 0, 5, 1, 6, 2, 4]])
def test_the_best_five_are_kept_once_each_under_their_source(order):
    documents = [(f"Passage number {n}.", f"page {n}", n / 10) for n in order]
    prompt = new_session().build("Which?", documents=[*documents, ("passage  NUMBER 7.", "copy", 0.7)])
    assert sources(prompt) == [f"page {n}" for n in (7, 6, 5, 4, 3)]
    assert "[page 7] Passage number 7." in sent(prompt)


@pytest.mark.parametrize(
    ("missing", "kept"), [("keep", {"none", "fair", "high", "nan"}), ("drop", {"fair", "high"})]
)
def test_a_score_floor_has_a_rule_for_missing_scores(missing, kept):
    prompt = new_session(min_score=0.5, missing_score=missing).build("Which?", documents=SCORED)
    assert set(sources(prompt)) == kept
    assert "under 0.5" in prompt.find("The low passage").reason


def test_with_no_hits_the_question_goes_alone():
    prompt = new_session(min_score=9, missing_score="drop").build("Which?", documents=SCORED)
    assert prompt.to_openai() == [{"role": "user", "content": "Which?"}]


@pytest.mark.parametrize(
    ("padding", "clause", "exception", "question"),
    [
        (
            "Section {n} covers the packing of crates. ",
            "Refunds are paid within 30 days.",
            "However, sale items are final.",
            "When are refunds paid?",
        ),
        ("第{n}节说明货箱的包装方法。", "退款在三十天内支付。", "但特价商品除外。", "退款什么时候支付？"),
    ],
    ids=["en", "zh"],
)
@pytest.mark.parametrize("budget", [200, 1000])
def test_a_long_document_is_cut_to_its_best_part_with_the_exception(
    padding, clause, exception, question, budget
):
    filler = "".join(padding.format(n=n) for n in range(150))
    session = new_session(budget)
    session.extend(small_talk(30))
    prompt = session.build(question, documents=[f"{filler}{clause} {exception} {filler}"])
    text = section(prompt, "documents")
    assert clause in text and exception in text and "[…]" in text
    assert prompt.sections["documents"] <= 500


def test_a_long_document_is_whole_when_there_is_room():
    document = "Crates are packed with straw. " * 200
    assert document.strip() in sent(new_session(4000).build("How?", documents=[document]))


def test_documents_serve_one_turn_and_never_enter_the_log():
    session = new_session()
    session.reply("Which?", lambda _: "That one.", documents=["walrus"])
    assert "walrus" in sent(session.last_prompt)
    assert "walrus" not in sent(session.build("Which?")) + str(session.dump())


def test_a_retriever_is_cached_by_session_scene_and_question():
    asked = []

    def retrieve(question):
        asked.append(question)
        return [f"Result {len(asked)}."]

    memory = ContextMode()
    ann, bob = memory.session("a", user_id="ann"), memory.session("b", user_id="bob")
    expired = memory.session("a", user_id="ann", policy=Policy(document_cache_seconds=0))
    calls = [
        (ann, "Why?"),
        (ann, "Why?"),
        (ann, "How?"),
        (bob, "Why?"),
        (ann.switch_scene("x"), "Why?"),
        (expired, "Why?"),
    ]
    found = [section(session.build(question, documents=retrieve), "documents") for session, question in calls]
    assert [int(text.split()[-1].rstrip(".")) for text in found] == [1, 1, 2, 3, 4, 5]
    assert Policy().document_cache_seconds == 300


def test_a_hosts_list_keeps_at_least_one_passage():
    memory = ContextMode(policy=Policy(min_score=9, missing_score="drop"))
    assert len(select_passages(memory, SCORED, "Which?", max_tokens=100)) == 1
    assert select_passages(memory, [], "Which?", max_tokens=100) == []


def test_a_hosts_list_in_rising_order_holds_distances():
    nearest_first = [(f"Passage number {n}.", None, n / 10) for n in range(8)]
    chosen = select_passages(ContextMode(), nearest_first, "Which?", max_tokens=500)
    assert [passage.place for passage in chosen] == [0, 1, 2, 3, 4]


ANSWER = "A lost badge is replaced at the lodge."
TOP = " ".join(f"Rule {n} of the badge desk covers a lost visitor." for n in range(50)) + f" {ANSWER}"
OTHERS = [f"Page {n}. " + "The canteen serves soup at noon. " * 30 for n in range(4)]


@pytest.mark.parametrize(
    ("best", "weak"), [(0.92, 0.3), (6.5, -2.0), (0.1, 0.7)], ids=["cosine", "logit", "distance"]
)
def test_weak_documents_go_before_the_best_is_cut(best, weak):
    documents = [(TOP, None, best), *((text, None, weak) for text in OTHERS)]
    assert select_passages(ContextMode(), documents, "Lost visitor?", max_tokens=800)[0].text == TOP
    assert [
        passage.place for passage in select_passages(ContextMode(), documents, "Who?", max_tokens=500)
    ] == [0]
    assert len(select_passages(ContextMode(), documents, "Who?", max_tokens=2000)) == 5


def test_a_prompt_keeps_the_best_document_whole_and_equal_ones_share():
    weak, equal = ([(TOP, "top", 0.92), *((text, None, score) for text in OTHERS)] for score in (0.3, 0.9))
    assert TOP in sent(new_session(900).build("Lost visitor?", documents=weak))
    assert len(sources(new_session(900).build("Lost visitor?", documents=equal))) == 5


@pytest.mark.parametrize(
    ("first", "follow_ups", "other"),
    [
        (
            "What is the hotel allowance in Tokyo?",
            ["What about Singapore?", "And Oslo?"],
            "Who signs leave forms?",
        ),
        ("去东京出差的住宿标准是多少？", ["新加坡呢", "那奥斯陆呢"], "请假单由谁签字？"),
    ],
    ids=["en", "zh"],
)
def test_a_follow_up_retrieves_with_what_it_leans_on(first, follow_ups, other):
    session, asked = new_session(), []
    for question in (first, *follow_ups, other):
        session.build(question, documents=asked.append)
        session.add("user", question)
        session.build(documents=asked.append)
        session.add("assistant", "See the handbook.")
    assert [text.split("\n") for text in asked] == [
        [first],
        [first, follow_ups[0]],
        [first, *follow_ups],
        [other],
    ]


def test_a_long_run_of_follow_ups_keeps_its_subject():
    session, asked = new_session(), []
    say(session, "What is the hotel limit in Tokyo?", "And Oslo?", "And Rome?", "Thanks!", "And Bern?")
    session.build("And Lima?", documents=asked.append)
    assert asked == ["What is the hotel limit in Tokyo?\nAnd Rome?\nAnd Bern?\nAnd Lima?"]


async def test_a_few_bare_words_may_open_a_subject_whatever_the_old_one_scores():
    async def search(query):
        if "hotel" in query:
            return [(f"Hotel rule {n}.", "hotels", 20) for n in range(8)]
        return [("Leave lasts a year.", "leave", 3)]

    session = new_session()
    say(session, "What is the hotel limit in Tokyo?")
    assert sources(await session.abuild("Parental leave?", documents=search))[:2] == ["leave", "hotels"]

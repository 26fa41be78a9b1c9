"""On generated histories: the prompt fits, is valid, keeps the rules, loses nothing, and is the same anywhere."""

from hypothesis import given
from hypothesis import strategies as st

from contextmode import BudgetError, ContextMode, Host, Message, Policy
from contextmode.evaluate import count_tokens, validity_problems
from contextmode.evaluate.checks import text_of
from contextmode.messages import as_message
from tests.core.histories import (
    NOW,
    TOKENIZERS,
    build_options,
    histories,
    policies,
    prose,
    quick,
    texts,
    tool_steps,
)

TASK = "You are a travel agent.\nKeep {braces} and  spacing."
PIN = "Never quote a price in dollars. 请勿承诺退款。"
# A question and three parallel calls with their results, each cut down to its mark.
SMALLEST_TURN = 150
# The frames of memory and of recall, with their dates, and one recalled line.
FRAMES_AND_A_LINE = 120
questions = st.none() | texts.filter(str.strip)
tokenizers = st.sampled_from(list(TOKENIZERS))


def as_sent(prompt, question, host):
    """The request once the host has added its own part."""
    added = [{"role": "user", "content": question or "?"}] if host.adds_question else []
    return prompt.to_openai() + added


def outcome(session, question, **options):
    try:
        prompt = session.build(question, **options)
    except BudgetError as error:
        return str(error)
    return prompt.to_openai(), prompt.tokens


@quick(300)
@given(histories(), policies, tokenizers, questions, build_options, st.booleans(), st.booleans())
def test_a_prompt_fits_and_is_valid_or_the_budget_is_truly_too_small(
    history, policy, tokenizer, question, options, has_rules, has_state
):
    memory = ContextMode(policy=policy, tokenizer=TOKENIZERS[tokenizer])
    session = memory.session("chat", user_id="ann")
    rules = [TASK, PIN] if has_rules else []
    if has_rules:
        session.set_task(TASK)
        session.pin(PIN)
    if has_state:
        session.state.update(stage="booking", seats=[1, 2])
        session.remember("The ferry is the cheaper way.")
    session.extend(history)
    host, tools, reserve = options.get("host", Host()), options.get("tools", ()), options.get("reserve", 0)
    count = memory.tokenizer.count
    try:
        prompt = session.build(question, **options)
    except BudgetError as error:
        insisted = count_tokens(
            [{"role": "system", "content": text} for text in rules], tools=tools, count=count
        )
        frames = 60 * bool(options.get("params")) + 40 * (host != Host())
        assert policy.max_tokens < insisted + reserve + frames + SMALLEST_TURN
        assert "max_tokens" in str(error)
        return

    messages = prompt.to_openai()
    assert count_tokens(messages, tools=tools, count=count) <= prompt.tokens <= policy.max_tokens - reserve
    assert sum(map(memory.tokenizer.count_message, prompt.messages)) <= prompt.tokens
    assert sum(prompt.sections.values()) == prompt.tokens
    assert all(decision.reason for decision in prompt.decisions)
    if question or history:
        assert validity_problems(as_sent(prompt, question, host)) == []
    for rule in rules:
        assert rule in text_of(messages[0])
    if host.owns_system:
        assert all(message["role"] != "system" for message in messages)
    elif messages and messages[0]["role"] == "system":
        assert set(messages[0]["content"].split("\n\n")) <= {TASK, PIN, host.system}
    if question and not host.adds_question:
        asked = [message for message in prompt.messages if message.role == "user"][-1]
        assert asked.text == question or (asked.shortened and "[shortened" in asked.text)


@quick(40)
@given(histories(), policies.filter(lambda policy: policy.max_tokens >= 300), tool_steps(), tokenizers)
def test_steps_that_a_host_has_not_stored_fit_too(history, policy, steps, tokenizer):
    memory = ContextMode(policy=policy, tokenizer=TOKENIZERS[tokenizer])
    session = memory.session("chat")
    session.extend(history)
    messages = session.build("Which seat?", host=Host(pending=list(map(as_message, steps)))).to_openai()
    assert validity_problems(messages) == []
    assert count_tokens(messages, count=memory.tokenizer.count) <= policy.max_tokens
    assert messages[-1]["role"] == "tool"
    assert any(text_of(message).endswith("Which seat?") for message in messages)


@quick(50)
@given(
    histories(),
    policies.filter(lambda policy: policy.max_tokens >= 500),
    st.sampled_from(["I'm allergic to sesame.", "我对芝麻过敏。"]),
    texts.filter(str.strip),
    st.lists(texts, max_size=5),
)
def test_a_stated_allergy_outlasts_any_history(history, policy, allergy, question, documents):
    session = ContextMode(policy=policy).session("chat")
    session.extend(
        [{"role": "user", "content": allergy}, {"role": "assistant", "content": "Noted."}, *history]
    )
    prompt = session.build(question, documents=documents)
    assert any(allergy in text_of(message) for message in prompt.to_openai())


@quick(100)
@given(histories(), histories(), st.sampled_from([500, 1000, 4000]))
def test_nothing_is_lost(before, after, budget):
    session = ContextMode(policy=Policy(max_tokens=budget)).session("chat")
    planted = {"role": "user", "content": "The spare kayak paddle hangs behind the boathouse."}
    history = [*before, planted, *after]
    session.extend(history)
    prompt = session.build("Where does the spare kayak paddle hang?")
    if not any(planted["content"] in text_of(message) for message in prompt.to_openai()):
        # Only constraints, a whole task and a whole latest turn come first, and they must have left no room.
        whole = [block for block in prompt.blocks if block.outcome == "kept"]
        first = [
            block for block in whole if block.section in ("constraints", "opening", "recent", "question")
        ]
        assert [block.section for block in first].count("recent") == 1
        assert sum(block.tokens for block in first) + FRAMES_AND_A_LINE > budget
    # A note of later words may follow it.
    assert any(hit["content"].startswith(planted["content"]) for hit in session.search("spare kayak paddle"))
    stored = [as_message(row).to_openai() for row in session.transcript()]
    assert stored == [as_message(message).to_openai() for message in history]


@quick(40)
@given(histories(), policies, prose, questions, st.integers(0, 2), st.integers(1, 3))
def test_a_warm_worker_and_a_cold_one_build_the_same_prompt(
    tmp_path_factory, history, policy, earlier, question, rewound, stride
):
    path = tmp_path_factory.mktemp("store") / "memory.db"
    with ContextMode(path, policy=policy) as warm, ContextMode(path, policy=policy) as cold:
        warm.session("earlier", user_id="ann").add("user", earlier, at=NOW)
        session = warm.session("chat", user_id="ann")
        for start in range(0, len(history), stride):
            session.extend(history[start : start + stride])
            outcome(session, None if start % 2 else earlier, now=NOW)
        session.rewind(rewound)
        before = session.dump()
        built = outcome(session, question, now=NOW)
        assert outcome(session, question, now=NOW) == built
        assert outcome(cold.session("chat", user_id="ann"), question, now=NOW) == built
        assert session.dump() == before


@quick(15)
@given(st.lists(st.tuples(prose, prose), min_size=1, max_size=5), prose)
def test_a_conversation_that_fits_goes_through_unchanged(turns, question):
    history = [
        Message(role, text) for turn in turns for role, text in zip(("user", "assistant"), turn, strict=True)
    ]
    history = [message for message in history if message.text.strip() or message.role == "user"]
    session = ContextMode(policy=Policy(max_tokens=16000)).session("chat")
    session.extend([*history, Message("assistant", "Anything else?")])
    prompt = session.build(question)
    assert [(message["role"], message["content"]) for message in prompt.to_openai()] == [
        *((message.role, message.text) for message in history),
        ("assistant", "Anything else?"),
        ("user", question),
    ]
    assert prompt.verbatim

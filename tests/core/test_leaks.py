"""Nothing passes between tenants, users, sessions or scenes, but by the documented routes."""

import json
import re
from itertools import product
from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from contextmode import ContextMode, Policy
from tests.core.histories import NOW, quick

CARD = "4111 1111 1111 1111"
MARKER = re.compile(r"zq([a-z])([a-z])([a-z])([a-z])([a-z])qz")
QUESTION = "What is my locker word, allergy and favourite colour? 我的暗号是什么？"


class Place(NamedTuple):
    """A letter each. User "n" is nobody; session ids recur in both namespaces, and scene names everywhere."""

    namespace: str
    user: str
    session: str
    scene: str

    def marker(self, kind):
        return f"zq{''.join(self)}{kind}qz"

    def open(self, memories):
        user_id = None if self.user == "n" else self.user
        return memories[self.namespace].session(self.user + self.session, user_id=user_id, scene=self.scene)


def chat(session, place):
    said = [f"My locker word is {place.marker('m')}.", f"我的暗号是 {place.marker('m')}。"] * 6
    session.extend(
        {"role": role, "content": f"{text} We spoke about colour number {number} at length.", "at": NOW}
        for number, text in enumerate(said)
        for role in ("user", "assistant")
    )


ACTIONS = {
    "chat": chat,
    "allergy": lambda session, place: session.add("user", f"I'm allergic to {place.marker('m')}."),
    "taste": lambda session, place: session.add("user", f"My favourite colour is {place.marker('m')}."),
    "card": lambda session, place: session.add("user", f"Remember that my locker card is {CARD}."),
    "remember": lambda session, place: session.remember(f"The locker word is {place.marker('m')}."),
    "fact": lambda session, place: session.facts.set("locker", place.marker("m")),
    "state": lambda session, place: session.state.update(locker=place.marker("s")),
    "document": lambda session, place: session.build(QUESTION, documents=lambda _: [place.marker("s")]),
    "pin": lambda session, place: session.pin(f"Say {place.marker('t')}."),
    "promote": lambda session, place: session.promote(f"The locker is {place.marker('p')}."),
}
places = st.sampled_from([Place(*letters) for letters in product("ab", "uvn", "xy", "cd")])


def may_see(reader, writer, kind, across_sessions):
    same_session = reader[:3] == writer[:3]
    same_user = same_session or (across_sessions and reader[:2] == writer[:2] and reader.user != "n")
    return {
        "m": same_user and reader.scene == writer.scene,
        "s": reader == writer,
        "t": same_session,
        "p": same_user,
    }[kind]


def markers(seen):
    return {(Place(*found[:4]), found[4]) for found in MARKER.findall(str(seen))}


@quick(20)
@given(
    st.lists(
        st.tuples(places, st.lists(st.sampled_from(list(ACTIONS)), min_size=2, max_size=5)),
        min_size=4,
        max_size=8,
    ),
    st.sampled_from(
        [{}, {"recall": "user"}, {"inherit": False}, {"strategy": "summary"}, {"strategy": "entity"}]
    ),
)
def test_no_planted_word_turns_up_where_it_does_not_belong(tmp_path_factory, script, settings):
    helper_inputs = []

    def llm(messages):
        helper_inputs.append(messages)
        return " ".join(messages[-1]["content"].splitlines()[1:3])

    def embedder(texts):
        helper_inputs.append(texts)
        return [[1.0, len(text) % 7] for text in texts]

    def reranker(question, texts):
        assert question
        reranked.extend(texts)
        return [0.0] * len(texts)

    reranked = []
    path = tmp_path_factory.mktemp("store") / "memory.db"
    policy = Policy(max_tokens=600, **settings)
    options = {"policy": policy, "llm": llm, "embedder": embedder, "reranker": reranker}
    with ContextMode(path, namespace="a", **options) as a, ContextMode(path, namespace="b", **options) as b:
        memories = {"a": a, "b": b}
        for place, actions in script:
            for action in actions:
                ACTIONS[action](place.open(memories), place)
        assert a.flush(60) and b.flush(60)

        had_card = {place for place, actions in script if "card" in actions}
        for reader in {place._replace(scene=scene) for place, _ in script for scene in "cd"}:
            session = reader.open(memories)
            reranked.clear()
            prompt = session.build(QUESTION, documents=lambda _: [])
            seen = [
                prompt.to_openai(),
                session.search(QUESTION, limit=20),
                session.facts.current(),
                dict(session.state),
            ]
            traced = [prompt.explain(), [decision.block.content for decision in prompt.decisions], reranked]
            for writer, kind in markers([seen, traced]):
                assert may_see(reader, writer, kind, policy.inherit or policy.recall == "user")
            if any(place == reader and "chat" in actions for place, actions in script):
                assert (reader, "m") in markers([seen, session.export()])
            assert {writer for writer, _ in markers([session.export(), session.transcript()])} <= {reader}
            assert {writer[:3] for writer, _ in markers(json.dumps(session.dump()))} <= {reader[:3]}
            assert CARD not in str([session.export(), prompt.explain(), reranked])
            assert reader in had_card or CARD not in str([seen, traced])
        assert a.flush(60) and b.flush(60)

    for given_to_helper in helper_inputs:
        assert len({writer for writer, _ in markers(given_to_helper)}) <= 1
        assert CARD not in str(given_to_helper)

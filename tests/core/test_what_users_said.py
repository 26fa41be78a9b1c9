"""What a user said is still there, and still true, after it has left the window and in their next session."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from contextmode import ContextMode, Policy
from tests.core.chats import START, lines_with, new_session, say, section, sent, small_talk, turn

UNRELATED = {"en": "How far away is the moon?", "zh": "月亮有多远？"}
CLAIMS = ("outdated", "withdrawn", "no longer holds", "is now", "已过时", "撤回", "不再成立", "现为")


class Later:
    """Some messages in the middle of a long chat, and the prompts that follow in that session and the next."""

    def __init__(self, *said, gap=0):
        self.language = "en" if "".join(map(str, said)).isascii() else "zh"
        self.memory = ContextMode(policy=Policy(max_tokens=2000))
        self.session = self.memory.session("first", user_id="ann")
        messages = small_talk(4, self.language)
        for number, words in enumerate(said):
            messages += turn(*words) if isinstance(words, tuple) else turn(words)
            messages += small_talk(gap, self.language, first=100 + number * gap)
        self.session.extend(messages + small_talk(90, self.language, first=4))

    def here(self, question=None):
        return sent(self.session.build(question or UNRELATED[self.language]))

    def next(self, question=None):
        return sent(self.memory.session("next", user_id="ann").build(question or UNRELATED[self.language]))

    def prompts(self, question):
        return [self.here(), self.here(question), self.next(), self.next(question)]


def claims(text):
    return [word for word in CLAIMS if word in text.replace("可能已过时", "")]


@pytest.mark.parametrize(
    "statement",
    [
        "Do not push to main.",
        "No commits without my approval.",
        "Only I merge pull requests, so leave that to me.",
        "Don't touch the production cluster.",
        "回答必须控制在200字以内",
        "线上是Python 3.8，不要引入新依赖",
        "我有点感冒，头孢过敏所以好得慢",
        "Soy alérgica a las nueces.",
        "Ich bin gegen Penicillin allergisch.",
        "У меня аллергия на арахис.",
        "عندي حساسية من الفول السوداني",
        "I use a wheelchair",
    ],
)
def test_a_rule_or_an_allergy_is_there_whatever_is_asked(statement):
    later = Later(statement)
    assert statement in later.here() and statement in later.next()


@pytest.mark.parametrize(
    ("said", "words", "question"),
    [
        ("我是企业客户", "我是企业客户", "企业客户有什么优惠？"),
        ("这个项目采用方案B", "这个项目采用方案B", "这个项目下一步做什么？"),
        (("什么时候能查到？", "周一给您结果"), "周一给您结果", "结果出来了吗？"),
    ],
)
def test_another_lasting_statement_stays_and_is_inherited_when_relevant(said, words, question):
    later = Later(said)
    assert words in later.here() and words in later.next(question)


@pytest.mark.parametrize(
    ("mine", "pasted", "introduction", "foreign", "question", "key"),
    [
        (
            "My name is Priya.",
            "My colleague sent me this:\n\nHi, I'm Sam. I'm allergic to shellfish.",
            "My colleague sent me this",
            "shellfish",
            "What is my name, and am I allergic to anything?",
            ("name", "Priya"),
        ),
        (
            "I live in Leeds.",
            "Fix the grammar: I live in Graz and I am diabetic since two years.",
            "Fix the grammar",
            "diabetic",
            "Where do I live?",
            ("home", "Leeds"),
        ),
        (
            "我住在杭州。",
            "我表姐发来的：\n我住在南京。我有哮喘。",
            "我表姐发来的",
            "哮喘",
            "我住在哪里？",
            ("home", "杭州"),
        ),
    ],
)
def test_somebody_elses_words_are_not_the_users(mine, pasted, introduction, foreign, question, key):
    later = Later(mine, pasted)
    for text in later.prompts(question):
        assert not claims(text)
        assert foreign not in text or introduction in text
    assert mine in later.here() and mine in later.next(question)
    assert foreign not in later.next()
    assert later.session.facts[key[0]] == key[1]


@pytest.mark.parametrize(
    ("first", "second", "question"),
    [
        ("我的预算是6000", "我同事预算只有2000", "我的预算是多少？"),
        ("我的预算是6000", "去年的预算是3000", "我的预算是多少？"),
        ("My budget for a car is 12,000.", "I have a budget of 90 for shoes.", "What is my car budget?"),
        ("My budget is 12,000.", "Make the budget 9,000 for the kitchen.", "What is my budget?"),
        ("My budget is 500.", "My budget is 800.", "What is my budget?"),
        ("I live in Leeds.", "We moved to Postgres last month.", "Where do I live?"),
        ("The deadline is May 3.", ("Go on.", "Shall we meet on May 1?"), "When is the deadline?"),
        ("My order is A-1029.", "I'm not sure A-1029 has shipped.", "What is my order?"),
    ],
)
def test_what_is_not_plainly_a_correction_replaces_nothing(first, second, question):
    later = Later(first, second, *(["make it May 2"] if isinstance(second, tuple) else []))
    assert [claims(text) for text in later.prompts(question)] == [[]] * 4
    assert first in later.here() and first in later.next(question)


def test_what_format_1_got_wrong_does_not_outlive_the_upgrade():
    """Version 0.1 wrote this dump, and took the name, home, colour, budget and veganism in it to have ended."""
    memory = ContextMode()
    session = memory.load((Path(__file__).parents[1] / "fixtures" / "mistaken_corrections.json").read_bytes())
    assert [fact.value for fact in session.facts.history() if fact.ended_by] == ["May 3", "vegetarian"]
    assert (session.facts["name"], session.facts["home"]) == ("Priya", "Leeds")
    text = sent(memory.session("next", user_id="ann").build("What is my name?"))
    assert "Priya" in text and "I'm vegan." in text
    assert not any(word in text for word in ("Sam", "shellfish", "diabetic", *CLAIMS))


@pytest.mark.parametrize(
    "introduction", ["I'll paste my sister's note next.", "Let's role-play. I'm the patient."]
)
def test_a_message_that_only_introduces_the_next_is_quoted_with_it(introduction):
    later = Later(introduction, "I have diabetes.")
    assert all(introduction in lines_with(text, "diabetes")[0] for text in (later.here(), later.next()))


@pytest.mark.parametrize(
    "message",
    [
        "Translate into French. I am allergic to nuts.",
        "translate to Brazilian Portuguese, I am allergic to nuts",
        "Can you translate this into Thai for me? I am allergic to nuts. Is this dish safe?",
        "Say this in German - I am allergic to nuts.",
        "Please fix my grammar.\n\nI am allergic to nuts since two years.",
        "Rephrase more politely. I am allergic to nuts.",
        "翻译成英文。我对坚果过敏。",
        "帮我把下面这句话翻译成泰语，我对坚果过敏",
        "润色一下。我对坚果过敏。",
        "Traduce al inglés. Soy alérgica a las nueces.",
    ],
)
def test_the_text_that_a_task_is_about_is_not_inherited(message):
    later = Later(message)
    assert not any(word in later.next() for word in ("nuts", "坚果", "nueces"))


@pytest.mark.parametrize(
    "message",
    [
        "Translate this menu for me. I am allergic to nuts.",
        "Rewrite the recipe without almonds. I am allergic to nuts.",
        "Rewrite it, I am allergic to nuts.",
        "Check the ingredients. I am allergic to nuts.",
        "帮我翻译一下这份菜单，我对坚果过敏。",
    ],
)
def test_an_allergy_beside_a_task_about_something_else_is_inherited(message):
    assert any(word in Later(message).next() for word in ("allergic to nuts", "坚果过敏"))


@pytest.mark.parametrize(
    ("statement", "lifting", "remark"),
    [
        (
            "Shellfish puts me in hospital, so keep it off every menu.",
            "Turns out the shellfish thing was food poisoning, I can eat it.",
            "Wish I was that resilient too, I keep trying again.",
        ),
        ("Always write the tests first.", "No need for tests any more.", "Sorry, it was the first floor."),
        ("I can't climb stairs.", "My knee has healed, stairs are no problem now.", "Actually I can't come."),
        (
            "早上九点前不要给我打电话。",
            "我改上白班了，随时可以打电话。",
            "不对，那家店早上不开门，是中午开。",
        ),
    ],
)
def test_far_later_words_are_quoted_if_they_lift_a_constraint_and_not_for_a_common_word(
    statement, lifting, remark
):
    later = Later(statement, remark, lifting, gap=8)
    for text in (later.here(), later.next()):
        (line,) = lines_with(text, statement)
        assert lifting in line and remark not in line


@pytest.mark.parametrize(("others", "is_listed"), [(0, True), (150, False)])
def test_among_many_statements_one_said_in_passing_is_left_to_recall(others, is_listed):
    def chat(words):
        return f"What a week it has been, honestly! {words} Anyway, how did yours go? Tell me everything!"

    session, passing = new_session(16_000), "I keep my bike in the attic."
    session.extend(small_talk(4) + turn("We're on the enterprise plan.") + turn(chat(passing)))
    session.extend(m for n in range(others) for m in turn(chat(f"I've been busy painting shed {n}.")))
    session.extend(small_talk(90, reply_repeats=12))
    listed = section(session.build(UNRELATED["en"]), "facts")
    assert "enterprise plan" in listed and (passing in listed) == is_listed
    assert passing in sent(session.build("What did I say about the attic?"))


def test_encouragement_is_no_constraint():
    later = Later("Don't ever stop believing in your talent.", "Stay hopeful, and keep your head high!")
    assert not [fact for fact in later.session.facts.history() if fact.kind == "constraint"]


def test_a_sentence_that_was_wrapped_is_quoted_whole():
    later = Later(
        "For the record, and whatever my old notes from the clinic say, I am not\nallergic to eggs at all."
    )
    assert all("I am not" in text for text in (later.here(), later.next()) if "allergic to eggs" in text)
    later = Later(
        "Whatever else you put on the weekly plan for the two of us, never\ninclude pork in any meal."
    )
    assert "never include pork in any meal." in " ".join(later.here().split())


@pytest.mark.parametrize(
    ("greeting", "request_", "language"),
    [
        ("Hey Sam! Good to see you! How have you been?", "Help me plan a walking tour of Ghent.", "en"),
        ("您好呀，好久不见，最近怎么样？", "帮我规划一下泉州的步行路线。", "zh"),
    ],
)
def test_a_greeting_is_not_the_opening_request(greeting, request_, language):
    session = new_session(2000)
    session.extend(turn(greeting) + turn(request_) + small_talk(90, language))
    text = sent(session.build(UNRELATED[language]))
    assert request_ in text and greeting not in text


def test_a_question_is_no_standing_constraint():
    later = Later("Can I request a vegetarian or gluten-free meal?")
    assert "vegetarian" not in later.next()
    assert not [fact for fact in later.session.facts.history() if fact.kind == "constraint"]


@pytest.mark.parametrize(
    ("first", "second", "question"),
    [
        ("budget is 200 quid", "could stretch to 250 i guess", "what was my budget"),
        ("dont call me before 10", "i'm on days now so call whenever", "anything about before 10"),
        ("I'm vegan", "lol jk", "what can I eat"),
        ("my email is priya@gmial.com", "*gmail", "what is my email"),
        ("报销单BX-20261203-0087还没到账", "打错了，是0078", "报销单到账了吗"),
        ("下周三要去深圳出差", "哦不对，不是深圳，是成都", "出差要带什么"),
        (
            "I'm allergic to kiwi.",
            "That wasn't me, my flatmate typed that. I have no allergies.",
            "Is kiwi safe?",
        ),
    ],
)
def test_a_statement_never_comes_without_its_correction(first, second, question):
    later = Later(first, second)
    for text in later.prompts(question):
        assert first not in text or second in text
        assert not claims(text)
    assert first in later.here() and first in later.next(question)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("dont call me before 10", "i'm on days now so call whenever"),
        ("I'm allergic to kiwi.", "Sorry, the allergy thing was my flatmate typing, not me."),
        ("Keep answers under 100 words.", "ok longer answers are fine now"),
        ("下周三要去深圳出差", "深圳那趟取消了，改去成都"),
    ],
)
def test_a_correction_many_turns_later_comes_with_its_statement(first, second):
    later = Later(first, second, gap=8)
    for text in later.prompts(first[2:]):
        assert first not in text or second in text


def test_later_words_are_neither_a_neighbouring_sentence_nor_out_of_date():
    later = Later("我想去云南玩一周。我妈对花生过敏。预算是12000元。", "预算改成15000元。")
    assert lines_with(later.next(), "花生") == ["user: 我妈对花生过敏。"]
    later = Later("I live in Oslo.", "Sorry, I live in Bergen these days.", "I'm no longer vegan.")
    assert "vegan" not in lines_with(later.next("Where do I live, and is Oslo far?"), "Oslo")[0]


def test_a_correction_goes_with_the_statement_before_it_and_no_other():
    pasted = "My sister texted: I'm vegan now."
    later = Later("i'm coeliac btw", "budget's about 600 euro", "ok thanks", "actually 750 is fine", pasted)
    assert lines_with(later.next(), "coeliac") == ["user: i'm coeliac btw"]
    assert lines_with(later.here(), "750") == ["user: budget's about 600 euro (later: actually 750 is fine)"]


def test_a_correction_in_another_session_is_dated():
    memory = ContextMode()
    say(memory.session("first", user_id="ann"), "I'm allergic to kiwi.")
    correction = "Actually the kiwi allergy was a misdiagnosis."
    memory.session("second", user_id="ann").extend(turn(correction, at=START + timedelta(days=3)))
    for name in ("first", "third"):
        text = sent(memory.session(name, user_id="ann").build("Any dessert ideas?"))
        assert "2026-03-05" in text and correction in text


@pytest.mark.parametrize(
    ("statement", "request_", "word"),
    [
        ("I have depression.", "Please forget what I told you about my depression.", "depression"),
        ("我有抑郁症。", "请忘掉我跟你说的抑郁症的事。", "抑郁"),
    ],
)
def test_what_the_user_asks_to_be_forgotten_is_no_longer_brought_up(statement, request_, word):
    later = Later(statement, "I'm allergic to peanuts.", request_)
    front = later.here().partition("</memory>")[0]
    for text in (front, later.next(), later.next("How have I been feeling?")):
        assert word not in text and "peanuts" in text


def test_a_request_to_forget_one_allergy_ends_no_other():
    later = Later("I have a shellfish allergy.", "Please forget what I told you about my peanut allergy.")
    assert "shellfish allergy" in later.next()


def test_inline_reasoning_is_not_speech():
    reply = "<think>I will refund you $80 by Friday. No, policy forbids that.</think>We can swap it."
    later = Later(("The kettle arrived broken. Can I get a refund?", reply))
    assert not any("$80" in text for text in later.prompts("What did you say about a refund for the kettle?"))
    assert "We can swap it." in later.here("Did you say that you would swap the kettle?")


def test_a_recalled_message_names_its_lost_attachment():
    session = new_session()
    image = {"type": "image_url", "image_url": {"url": "https://example.org/rash.png"}}
    session.extend(small_talk(4))
    session.add("user", [{"type": "text", "text": "What is this rash on the cactus?"}, image])
    session.extend(small_talk(80))
    quoted = lines_with(sent(session.build("What about the cactus?")), "rash on the cactus")
    assert quoted and all("image attached, not shown" in line for line in quoted)


def test_with_many_standing_constraints_the_one_asked_about_is_inherited():
    memory = ContextMode()
    allergies = [
        "I'm allergic to quinoa, in any form and in any amount.",
        *(f"I'm allergic to additive E{n}." for n in range(100, 600)),
    ]
    memory.session("first", user_id="ann").extend(m for allergy in allergies for m in turn(allergy))
    session = memory.session("next", user_id="ann")
    asked, other = session.build("Is quinoa salad a good lunch?"), session.build("Hello")
    assert "allergic to quinoa" in sent(asked)
    assert section(asked, "inherited constraints") == section(other, "inherited constraints")
    assert "quinoa" not in sent(other)


def test_sentences_of_one_message_share_their_introduction():
    later = Later("A few things about me:\nI'm allergic to nuts.\nI don't eat pork.")
    (line,) = lines_with(later.next(), "allergic to nuts")
    assert line.count("A few things about me:") == 1 and "I don't eat pork." in line


def test_the_front_of_the_prompt_changes_only_when_the_window_steps():
    session = new_session(2000)
    session.extend(turn("My budget is 500.") + turn("Never call me after 9.") + small_talk(90))
    before = session.build("Hello")
    say(session, "actually 600 would be fine for the budget too", "I'm a nurse.")
    after = session.build("Hello")
    assert section(after, "constraints") + section(after, "facts") == (
        section(before, "constraints") + section(before, "facts")
    )


@pytest.mark.parametrize(
    ("timezone", "day"), [("Asia/Shanghai", "[2027-01-05 周二]"), (None, "[2027-01-04 周一 UTC]")]
)
def test_days_are_the_policys_or_their_zone_is_named(timezone, day):
    session = new_session(timezone=timezone)
    at = datetime(2027, 1, 4, 16, 36, tzinfo=UTC)
    session.extend(small_talk(4, "zh") + turn("订明天的票", at=at) + small_talk(80, "zh"))
    text = sent(session.build("票订的是哪天？", now=at))
    assert text[: text.index("订明天的票")].rstrip("user: \n").endswith(day)


def test_an_unknown_time_zone_is_refused():
    with pytest.raises(ValidationError, match="not the name of a time zone"):
        Policy(timezone="Beijing")


@pytest.mark.parametrize(
    ("statement", "request_", "word"),
    [
        ("I take sertraline every day.", "Please forget what I told you about my medication.", "sertraline"),
        ("I earn 85,000 a year.", "Please forget what I told you about my salary.", "85,000"),
        (
            "I have diabetes. I take insulin for it.",
            "Could you forget what I said about my diabetes?",
            "insulin",
        ),
        ("I have asthma.", "Forget everything you know about me.", "asthma"),
        ("I'm pregnant.", "Actually, please don't remember that.", "pregnant"),
        ("我的月薪是三万。", "请忘掉我跟你说的工资。", "三万"),
        ("Tengo diabetes.", "Por favor, olvida lo que te dije sobre mi diabetes.", "diabetes"),
        ("Ich habe Asthma.", "Bitte vergiss, was ich dir über mein Asthma erzählt habe.", "Asthma"),
    ],
)
@pytest.mark.parametrize("recall", ["scene", "user"])
def test_what_is_to_be_forgotten_reaches_no_later_session(statement, request_, word, recall):
    memory = ContextMode(policy=Policy(max_tokens=2000, recall=recall))
    first = memory.session("first", user_id="ann")
    first.extend(small_talk(4) + turn(statement, f"Noted: {word}."))
    question = statement.replace(word, "") + word[:-1]
    assert word in sent(memory.session("before", user_id="ann").build(question))
    first.extend(turn(request_))
    after = memory.session("after", user_id="ann")
    assert word not in sent(after.build(question)) + str(after.search(word))


@pytest.mark.parametrize(
    ("statement", "reminder"),
    [
        ("I'm allergic to peanuts.", "Don't forget my peanut allergy!"),
        ("I'm allergic to peanuts.", "Did you forget my peanut allergy?"),
        ("I'm allergic to peanuts.", "Ignore my peanut allergy for this recipe, it's for a friend"),
        ("I'm allergic to penicillin.", "Please forget what I told you about my medication."),
        ("我对花生过敏。", "别忘了我的花生过敏"),
        ("Ich habe Asthma.", "Vergiss mein Asthma nicht."),
    ],
)
def test_what_only_sounds_like_forgetting_it_ends_no_allergy(statement, reminder):
    assert statement in Later(statement, reminder).next()


@pytest.mark.parametrize(
    ("said", "words", "needed"),
    [
        (["Tell me about penicillin. I'm allergic to it."], "allergic to it", "penicillin"),
        (["Tell me about penicillin.", "I'm allergic to it."], "allergic to it", "penicillin"),
        (
            [("Any ideas?", "How about prawns?"), "I'm allergic to them."],
            "to them",
            "[assistant: How about prawns?]",
        ),
        (["青霉素有什么副作用？我对它过敏。"], "对它过敏", "青霉素"),
    ],
)
def test_a_sentence_that_points_back_comes_with_what_it_points_at(said, words, needed):
    later = Later(*said)
    assert all(needed in lines_with(text, words)[0] for text in (later.here(), later.next()))


def test_an_erased_sentence_is_gone_from_the_words_that_introduce_another():
    later = Later("I keep bees on the roof.", "I'm allergic to them.")
    memories = later.memory.memories("ann")
    memories.erase(next(item.id for item in memories if item.text == "I keep bees on the roof."))
    assert "roof" not in later.next() + later.here() + str(later.session.dump())


def test_a_correction_goes_with_the_sentence_that_it_fits():
    later = Later("I'm coeliac. My budget is about 600 euro.", "actually 750 is fine")
    assert lines_with(later.next(), "coeliac") == ["user: I'm coeliac."]
    assert "750" in lines_with(later.here(), "600")[0]


@pytest.mark.parametrize("statement", ["Our office is above a bakery.", "家里的热水器是燃气的"])
def test_a_long_reply_does_not_count_against_what_users_say_of_themselves(statement):
    reply = "There is a good deal to say about that, so let us take it in order. " * 10
    assert (statement in Later((statement, reply)).here()) and (statement in Later(statement).here())


@pytest.mark.parametrize(
    "said", [["My son is 6. Any film ideas? He has epilepsy."], ["My son is 6.", "He has epilepsy."]]
)
def test_somebody_called_he_comes_with_who_he_is(said):
    assert "My son" in lines_with(Later(*said).next("Is epilepsy serious?"), "He has epilepsy")[0]


def test_a_question_in_the_words_of_a_replaced_value_inherits_the_new_one():
    assert "York" in Later("I live in Leeds.", "I moved to York.").next("Where do I live?")


@pytest.mark.parametrize(
    "rule",
    [
        'Always end replies with "Warm wishes from all of us at the Old Mill".',
        'Never write "do not hesitate to contact us for further information".',
        "以后落款一律写“青山陶艺工作室全体同仁敬上，顺颂商祺”。",
    ],
)
def test_a_rule_that_is_mostly_the_wording_it_asks_for_is_kept(rule):
    assert rule in Later(rule).here()


@pytest.mark.parametrize(
    "said",
    [
        'My aunt always says "I am allergic to shellfish, so never serve it to me".',
        'The label reads "Never take this medicine with alcohol or grapefruit".',
    ],
)
def test_a_sentence_that_mostly_reports_somebody_elses_words_is_not_inherited(said):
    assert "ever" not in Later(said).next()


def test_a_task_that_was_answered_at_length_is_not_kept():
    task = "Enumerate solutions to keep the module compact."
    assert task not in Later((task, "Here is one more way to go about it, with its reasons. " * 10)).here()

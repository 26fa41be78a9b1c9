import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode import ContextMode, Policy
from contextmode.distill.prose import LONGEST_QUOTE
from contextmode.distill.rule_files import read_rule_files
from contextmode.distill.rules import MOST_RECORDS, load_rules
from contextmode.errors import InputError

rules = load_rules()


def found(text, kind, role="user"):
    return [r for r in rules.extract(text, role) if r.kind == kind and r.action != "withdraw"]


def test_every_built_in_pattern_compiles():
    book = read_rule_files(())
    for pattern in (*book.rules, *book.cues):
        pattern.check()
        assert pattern.regex.search("") is None


@pytest.mark.parametrize(
    ("text", "key", "values"),
    [
        ("I'm allergic to peanuts, where can I eat?", "allergy", ["peanuts"]),
        ("im allergic to shellfish where should i go", "allergy", ["shellfish"]),
        ("I’m severely allergic to tree nuts, eggs and soy.", "allergy", ["tree nuts", "eggs", "soy"]),
        ("Ｉ＇ｍ  allergic  to kiwi", "allergy", ["kiwi"]),
        ("I'm tall and allergic to cats", "allergy", ["cats"]),
        ("Did I mention that I'm allergic to latex?", "allergy", ["latex"]),
        ("Allergic to penicillin btw", "allergy", ["penicillin"]),
        ("I have a severe sesame allergy.", "allergy", ["sesame"]),
        ("Given my nut allergy, is pesto safe?", "allergy", ["nut"]),
        ("i have an allergy to wasp stings", "allergy", ["wasp stings"]),
        ("My daughter is allergic to eggs.", "daughter allergy", ["eggs"]),
        ("my son's allergic to milk", "son allergy", ["milk"]),
        ("Our kid has a peanut allergy", "child allergy", ["peanut"]),
        ("Emma is allergic to bees", "emma allergy", ["bees"]),
        ("I'm lactose intolerant", "intolerance", ["lactose"]),
        ("I have type 2 diabetes", "diabetes", ["type 2 diabetes"]),
        ("i'm 5 months pregnant, can i eat sushi?", "pregnancy", ["5 months pregnant"]),
        ("I'm on warfarin.", "warfarin", ["warfarin"]),
        ("I use a wheelchair", None, ["use a wheelchair"]),
        ("Peanuts give me hives", None, [None]),
        ("Act as a dietitian. I'm allergic to oats.", "allergy", ["oats"]),
        ("Here is the menu text:\nSatay\nPad thai\n\nI'm allergic to peanuts.", "allergy", ["peanuts"]),
        ("我对花生过敏，去哪里吃好？", "allergy", ["花生"]),
        ("我对花生和海鲜都过敏", "allergy", ["花生", "海鲜"]),
        ("我對芒果過敏", "allergy", ["芒果"]),
        ("我海鲜过敏能吃这个吗", "allergy", ["海鲜"]),
        ("我对peanut过敏", "allergy", ["peanut"]),
        ("我儿子对鸡蛋严重过敏。", "son allergy", ["鸡蛋"]),
        ("我有糖尿病", "diabetes", ["糖尿病"]),
        ("我怀孕了，能喝咖啡吗？", "pregnancy", ["怀孕"]),
        ("我乳糖不耐受", "intolerance", ["乳糖"]),
    ],
)
def test_health_constraints_are_standing_and_about_safety(text, key, values):
    records = found(text, "constraint")
    assert [(r.key, r.value, r.standing, r.safety) for r in records] == [(key, v, True, True) for v in values]


@pytest.mark.parametrize(
    ("text", "value", "standing"),
    [
        ("I'm vegetarian.", "vegetarian", True),
        ("as a vegan what can i order", "vegan", True),
        ("I'm vegan, where can I eat tonight?", "vegan", True),
        ("We keep kosher", "kosher", True),
        ("I follow a strict gluten-free diet", "gluten-free", True),
        ("I don't eat pork", "don't eat pork", True),
        ("I'm under an NDA", "I'm under an NDA", True),
        ("I'm vegan this week", "vegan", False),
        ("No spice tonight", "No spice", False),
        ("My budget is 5,000.", "5,000", False),
        ("The budget must not exceed $5,000.", "$5,000", False),
        ("I can't spend more than €300", "€300", False),
        ("I need it by Friday", "Friday", False),
        ("Never call me after 9", "Never call me after 9", False),
        ("Please always answer in French.", "French", False),
        ("From now on, keep replies short", "From now on, keep replies short", False),
        ("me + my wife going to Portugal, shes vegetarian", "vegetarian", False),
        ("我跟我妈五一去云南，她不吃辣", "不吃辣", False),
        ("我吃素", "吃素", True),
        ("我是素食主义者", "素食", True),
        ("我不吃辣", "不吃辣", True),
        ("今晚不吃辣", "不吃辣", False),
        ("不要放香菜", "不要放香菜", False),
        ("请记住预算不能超过五万元", "五万元", False),
        ("预算５０００", "５０００", False),
        ("以后请用英文回答", "英文", False),
        ("晚上九点以后不要给我打电话", "晚上九点以后不要给我打电话", False),
    ],
)
def test_other_constraints(text, value, standing):
    assert [(r.value, r.standing, r.safety) for r in found(text, "constraint")] == [(value, standing, False)]


@pytest.mark.parametrize(
    "text",
    [
        "Am I allergic to peanuts?",
        "What if I'm allergic to nuts?",
        "If I am vegetarian, what changes?",
        "Do you think I have diabetes?",
        "I'm not allergic to anything",
        "I don't have a nut allergy",
        "The author is a vegetarian",
        "I have great cultural sensitivity",
        "Many people are allergic to pollen.",
        'She shouted "I am allergic to bees" and ran.',
        "```\n# I'm allergic to tabs\n```",
        "> I'm vegan\nWho wrote that?",
        "Translate into German: I am allergic to nuts.",
        "Here is the contract. The budget must not exceed $9,000. Never share the keys.",
        "Translate this:\n\nI'm allergic to nuts",
        "The Supplier shall deliver monthly. The budget must not exceed $9,000.",
        '"I am allergic to bees."',
        "The fee must not exceed $500.",
        "Pretend you are my patient. I have asthma.",
        "You are a pirate. Always answer in rhyme.",
        "Never give up!",
        "The film's budget is $90 million.",
        "I'm looking for a vegan bakery",
        "我对花生过敏吗？",
        "如果我对花生过敏怎么办",
        "我是不是对牛奶过敏",
        "我对花生不过敏",
        "很多人对花粉过敏",
        "他说：“我对花生过敏”",
        "合同如下：预算不能超过五万元。",
        "请扮演一位病人。我有糖尿病。",
        "你吃素吗",
    ],
)
def test_what_the_user_does_not_assert_is_no_constraint(text):
    assert found(text, "constraint") == []


@pytest.mark.parametrize(
    "text",
    [
        "I love jazz",
        "i really cant stand loud bars",
        "I'd rather take the train.",
        "I'm not a big fan of horror",
        "I find long lectures tedious.",
        "Quiet rooms matter a lot to me",
        "I only fly direct",
        "I have a deep dislike of queues",
        "Crowds make me anxious",
        "My favourite colour is green",
        "I learn best by doing",
        "我喜欢爵士乐",
        "我不太喜欢人多的地方",
        "我觉得看球很无聊",
        "安静对我来说很重要",
        "我从不坐红眼航班",
    ],
)
def test_preferences(text):
    assert [r.text for r in found(text, "preference")] == [text]


@pytest.mark.parametrize("text", ["Do I like jazz?", "I don't know", "Do you like jazz?", "你喜欢爵士乐吗"])
def test_questions_and_filler_are_not_preferences(text):
    assert found(text, "preference") == []


@pytest.mark.parametrize("text", ["I don't like spice", "我不喜欢辣"])
def test_a_dislike_is_never_filed_as_a_like(text):
    assert [(r.key, r.text) for r in rules.extract(text, "user")] == [(None, text)]


@pytest.mark.parametrize(
    ("text", "kind", "key", "value"),
    [
        ("my name is priya", "identity", "name", "priya"),
        ("Hi, I'm Tom Okafor.", "identity", "name", "Tom Okafor"),
        ("I'm 34 years old", "identity", "age", "34"),
        ("I live in New York now", "identity", "home", "New York"),
        ("I work as a data analyst", "identity", "job", "data analyst"),
        ("My boss is Dana", "identity", "boss", "Dana"),
        ("我叫王小明", "identity", "name", "王小明"),
        ("我老板叫李娜。", "identity", "boss", "李娜"),
        ("我住在杭州", "identity", "home", "杭州"),
        ("The code is ZX-41", "identifier", "code", "ZX-41"),
        ("where is order #88213?", "identifier", "order", "88213"),
        ("My reservation ID is QWERTZ.", "identifier", "booking", "QWERTZ"),
        ("It's under lee_wu_2291", "identifier", None, "lee_wu_2291"),
        ("订单号是A-1029", "identifier", "order", "A-1029"),
        ("It cost $1,249.50.", "amount", None, "$1,249.50"),
        ("about twenty five euros", "amount", None, "twenty five euros"),
        ("花了三百二十元", "amount", None, "三百二十元"),
        ("We land on March 3rd, 2031", "date", None, "March 3rd, 2031"),
        ("see you next Tuesday", "date", None, "next Tuesday"),
        ("at 7:30 pm", "date", None, "7:30 pm"),
        ("下周三见", "date", None, "下周三"),
        ("We are 6 adults", "quantity", None, "6 adults"),
        ("一共三位", "quantity", None, "三位"),
        ("my email is kit@example.org.", "contact", "email", "kit@example.org"),
        ("Call +44 20 7946 0958", "contact", None, "+44 20 7946 0958"),
        ("我的手机号是13800138000", "contact", "phone", "13800138000"),
        ("Let's go with the blue one", "decision", None, "the blue one"),
        ("我决定坐高铁", "decision", None, "坐高铁"),
    ],
)
def test_facts(text, kind, key, value):
    assert [(r.kind, r.key, r.value) for r in rules.extract(text, "user")] == [(kind, key, value)]


@pytest.mark.parametrize(
    "text", ["My boss is angry", "I'm French.", "call me tomorrow", "我老板是个好人", "我住在哪里"]
)
def test_descriptions_are_not_names(text):
    assert found(text, "identity") == []


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("You'll hear from us on Monday.", ["promise"]),
        ("我们会在48小时内回复您。", ["promise"]),
        ("Your booking reference is **K7Q2ZP**. The total is $412.", ["identifier", "amount"]),
        ("您的订单号是88213，总共350元。", ["identifier", "amount"]),
        ("Tickets cost $20 on May 3, and 40 people fit. I love it. I'm vegan.", []),
    ],
)
def test_the_assistant_gives_only_promises_and_confirmations(text, kinds):
    assert [r.kind for r in rules.extract(text, "assistant")] == kinds


def test_a_long_sentence_is_quoted_by_clause_without_cutting_a_number():
    text = "we talked for a while " * 13 + "it cost $1,234,567.89 " + "and talked some more " * 20
    (record,) = found(text, "amount")
    assert record.value == "$1,234,567.89"
    assert record.value in record.text
    assert len(record.text) <= LONGEST_QUOTE


def test_a_table_of_numbers_cannot_crowd_out_an_allergy():
    records = rules.extract("".join(f"${n} " for n in range(3000)) + "\nI'm allergic to figs.", "user")
    assert len(records) <= MOST_RECORDS
    assert records[-1].value == "figs"


@pytest.mark.parametrize(
    "unit", ["1", "1,", "a", " ", "I am ", "i me work ", '"', " 'a", "my son and ", "我对", "五", "A-1", "\n"]
)
def test_time_grows_linearly(unit):
    def seconds(repeats):
        text = f"I'm allergic to {unit * repeats} 过敏 $5"
        start = time.process_time()
        rules.extract(text, "user")
        rules.mentions(text)
        rules.refers_back(text)
        return time.process_time() - start

    seconds(500)
    assert seconds(40_000) < 30 * seconds(4_000) + 0.05


PIECES = [
    "I'm",
    "allergic to",
    "not",
    "İ",
    "  ",
    "\n",
    '"',
    "$5",
    "我对",
    "过敏",
    "，",
    "my budget is",
    "A-1029",
    ".",
]


@settings(deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=30).map(" ".join))
def test_records_quote_the_message(text):
    for record in rules.extract(text, "user"):
        assert record.text in text
        assert record.value is None or "".join(record.value.split()) in "".join(record.text.split())
    assert all(mention in text for mention in rules.mentions(text))


@pytest.mark.parametrize(
    ("text", "mentions"),
    [
        ("Try the Hotel Miramar in Lisbon, booking K7Q2ZP.", ["Hotel Miramar", "Lisbon", "K7Q2ZP"]),
        ('Sure! I liked "the long way home" a lot.', ["the long way home"]),
        ("推荐您去青松公园，或者读《远山》。", ["青松公园", "远山"]),
        ("Thanks. That works.", []),
    ],
)
def test_mentions(text, mentions):
    assert rules.mentions(text) == mentions


@pytest.mark.parametrize(
    ("check", "yes", "no"),
    [
        (
            rules.refers_back,
            ["and how much was it?", "那它多少钱？", "what about the second one", "Is that far?", "地址呢"],
            ["Where is Lisbon?", "Is it safe to swim in Lisbon?", "Is there a gym?", "thanks", "北京有多大"],
        ),
        (
            rules.asks_advice,
            [
                "Where should we eat?",
                "any tips for jet lag",
                "How do I start running?",
                "晚饭吃什么好",
                "推荐一本书",
            ],
            [
                "What is my order number?",
                "Thanks for the tips!",
                "What did you recommend?",
                "谢谢你的建议",
                "你好",
            ],
        ),
        (
            rules.signals_error,
            [
                "I already told you",
                "you forgot my name",
                "That's not what I asked",
                "我刚才说过了",
                "你又忘了",
            ],
            ["I forgot my keys", "She told me so", "我忘了带钥匙"],
        ),
    ],
)
def test_kinds_of_question(check, yes, no):
    assert [text for text in yes + no if check(text)] == yes


def test_a_file_adds_words_and_rules(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(
        """
        [words]
        diet = "fruitarian"
        [[rule]]
        kind = "identifier"
        key = "bed"
        when = "bed"
        pattern = 'bed (?P<value>\\d+[a-f])'
        """
    )
    text = "I'm fruitarian. Bed 12C."
    extended = load_rules((path,))
    assert [(r.key, r.value) for r in extended.extract(text, "user")] == [
        ("fruitarian", "fruitarian"),
        ("bed", "12C"),
    ]
    assert not any(record.key for record in rules.extract(text, "user"))
    assert load_rules((path,)) is extended


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        ("= broken", "TOML"),
        ("[rules]", "rules: Extra inputs"),
        ("[words]\ndiet = 3", "words.diet"),
        ("[fragments]\nloop = '{loop}'", "refers to itself"),
        ("[fragments]\nrest = '('", "unterminated"),
        ("[[rule]]\nkind = 'fact'", "rule.0.pattern: Field required"),
        ("[[rule]]\nkind = 'wish'\npattern = 'a'", "kind: Input should be .constraint."),
        ("[[rule]]\nkind = 'fact'\npattern = '('", "unterminated"),
        ("[[rule]]\nkind = 'fact'\npattern = '{nothing}'", "nothing"),
        ("[[rule]]\nkind = 'fact'\npattern = 'a'\nwhen = '{nothing}'", "nothing"),
        ("[[rule]]\nkind = 'fact'\npattern = 'a'\nkey = '{who}'", "not a group"),
        ("[[rule]]\nkind = 'fact'\npattern = 'a'\ncolour = 'red'", "colour: Extra inputs"),
        ("[[cue]]\nname = 'doubt'\npattern = 'a'\ncased = 'yes'", "cased: Input should be a valid boolean"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "mine.toml"
    if content is not None:
        path.write_text(content)
    with pytest.raises(InputError, match=rf"(?=.*mine\.toml)(?=.*{cause})"):
        load_rules((path,))


@pytest.mark.parametrize(
    ("text", "is_listed"),
    [
        ("Can we see Sintra in a day?", False),
        ("is 200 euros enough for Porto", False),
        ("What about May 3, 2027?", False),
        ("沙溪住一晚够吗？", False),
        ("3000块够不够", False),
        ("那个16号灯泡能不能用啊", False),
        ("We land on May 3, can we check in early?", True),
        ("i paid $84.50 where is my refund?", True),
        ("Will arrive on May 3.", True),
        ("Can you check order A-1029?", True),
        ("我们5月3日到，能提前入住吗？", True),
        ("花了399元能退吗", True),
    ],
)
def test_a_value_that_is_only_asked_about_is_not_listed_as_a_fact(text, is_listed):
    session = ContextMode(policy=Policy(max_tokens=600, strategy="hybrid")).session("chat")
    session.add("user", "Help me plan a long holiday abroad.")
    session.add("user", text)
    for _ in range(60):
        session.add("assistant", "That sounds fine to me, and there is more to say about it.")
        session.add("user", "Go on.")
    blocks = [block for block in session.build("Go on.").blocks if block.section == "facts"]
    assert any(text in block.content for block in blocks) == is_listed


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("wait no budget is $150", "budget", "$150"),
        ("my address is 9 Oak Ave now", "address", "9 Oak Ave"),
        ("my address is 12 Elm St btw, gate code 4711", "address", "12 Elm St"),
        ("My address is 12 Elm St, Apt 4, Leeds.", "address", "12 Elm St, Apt 4, Leeds"),
    ],
)
def test_casual_words_around_a_value(text, key, value):
    assert (key, value) in [(record.key, record.value) for record in rules.extract(text, "user")]

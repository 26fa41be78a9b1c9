"""Redaction. Cards are the issuers' published test numbers, and every key is plainly made up."""

import json
import re
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextmode.errors import InputError
from contextmode.messages import Native, as_message
from contextmode.text.redact import Redactor, Span

SECRETS = Redactor("secrets", b"ann")
PERSONAL = Redactor("personal", b"ann")
CARD = "4111111111111111"
RESIDENT_ID = "11010519491231002X"
FAKE = "Fake0" * 8
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\n" + FAKE + "\n" + FAKE
PEM_END = "\n-----END RSA " + "PRIVATE KEY-----"

# The value to mask stands between « and ».
SECRET_CASES = [
    ("CARD", f"Here it is: «{CARD}»."),
    ("CARD", "«4111 1111 1111 1111» 12/29"),
    ("CARD", "«4111 1111 1111 1111» 123"),
    ("CARD", "Amex «3782-822463-10005»"),
    ("CARD", f"For that order, use «{CARD}»"),
    ("CARD", f"The order is late. Here: «{CARD}»"),
    ("CARD", "订单用银行卡«6200000000000005»支付"),
    ("CARD", "卡号«４１１１　１１１１　１１１１　１１１１»。"),
    ("ID", "It is «078-05-1120»."),
    ("ID", "ssn «078051120»"),
    ("ID", f"我是«{RESIDENT_ID}»请登记"),
    ("ID", "My passport number is «E12345678»."),
    ("ID", "护照号«E12345678»过期了"),
    ("ID", "National insurance number: «QQ 12 34 56 C»"),
    ("PASSWORD", "My password is «hunter2»."),
    ("PASSWORD", "my password is «swordfish», keep it safe"),
    ("PASSWORD", "The password for the router is «Tr0ub4dor&3»"),
    ("PASSWORD", "I changed my password to «hunter2!» today"),
    ("PASSWORD", 'The passphrase is "«correct horse battery»".'),
    ("PASSWORD", "Log in with user ann and password «hunter22» please"),
    ("PASSWORD", "**Password:** «hunter2»"),
    ("PASSWORD", "Password:\n«hunter2»"),
    ("PASSWORD", "DB_PASSWORD=«swordfish» ./run"),
    ("PASSWORD", "PGPASSWORD=«swordfish» psql"),
    ("PASSWORD", "/login?password=«abc»&next=home"),
    ("PASSWORD", "{'userPassword': '«open sesame»'}"),
    ("PASSWORD", "postgresql://ann:«p@ss»@db.example.com/shop"),
    ("PASSWORD", "我的密码是«abc123»，别告诉别人"),
    ("PASSWORD", "密码：«Qwer@1234»谢谢"),
    ("PASSWORD", "密码我改成了«888888»"),
    ("PASSWORD", "My PIN is «4821»."),
    ("KEY", "Try «sk-" + FAKE + "» now"),
    ("KEY", "用«ghp_" + FAKE + "»登录"),
    ("KEY", "«AKIA" + "FAKE" * 4 + "»"),
    ("KEY", "«eyJ" + FAKE + "." + FAKE + "." + FAKE + "»"),
    ("KEY", "Authorization: Bearer «" + FAKE * 9 + "»"),
    ("KEY", "aws_secret_access_key = «" + FAKE + "»"),
    ("KEY", "密钥是«" + FAKE + "»。"),
    ("PRIVATE_KEY", f"Key:\n«{PEM}{PEM_END}»\nThanks"),
    ("PRIVATE_KEY", f"«{PEM}»\nand so on"),
]
PERSONAL_CASES = [
    ("EMAIL", "Write to «ann.o'neil+x@mail.example.org»."),
    ("EMAIL", "邮箱是«li@example.cn»谢谢"),
    ("PHONE", "«+44 20 7946 0958» is best"),
    ("PHONE", "Try «(202) 555-0134» or not"),
    ("PHONE", "Try «202-555-0134 ext. 12»."),
    ("PHONE", "Call me on «555 0134»"),
    ("PHONE", "«555 0134» (home)"),
    ("PHONE", "Tel.: «5550134»"),
    ("PHONE", "找«13800138000»就行"),
    ("PHONE", "找«１３８００１３８０００»就行"),
    ("PHONE", "订单有问题请联系«+86 138 0013 8000»"),
    ("PHONE", "快递寄给张三«13800138000»"),
    ("PHONE", "Send the order to Ann, «202-555-0134»"),
    ("IP", "The order came from «203.0.113.7»"),
    ("PHONE", "前台«010-12345678»。"),
    ("PHONE", "前台«（010）12345678»。"),
    ("IBAN", "Send it to «GB82 WEST 1234 5698 7654 32» now"),
    ("IBAN", "«BE68 5390 0754 7034» is mine"),
    ("IP", "From «203.0.113.7»:8080."),
    ("IP", "地址«2001:db8::8a2e:370:7334»不通"),
    ("IP", "From «fd12:cdef::abcd»."),
]
ORDINARY = [
    f"My order number is {CARD}.",
    f"I paid by card, and the tracking no. is {CARD}",
    f"orderId={CARD}",
    f"订单号{CARD}还没发货",
    "订单号13800138000",
    "4111111111111112 fails Luhn and 9111111111111110 has no issuer",
    "110105194912310021 has the wrong check digit",
    "Call me on 2024-03-15 or 15.03.2024, at 10:30:45",
    "My passport expires 2031-05-06",
    "The phone costs 1299999 dollars, or $1,299.99, or 12 345 678",
    "手机卖了13800138000元",
    "Version 1.2.3.4 and numpy==1.26.4.1 listen on 127.0.0.1 and 0.0.0.0",
    f"0.{CARD} and 550e8400-e29b-41d4-a716-446655440000 and INV-202-555-0134",
    "values[1::2], std::vector, 00:1a:2b:3c:4d:5e, logo@2x.png, git@example.com:a/b.git",
    "My password is wrong. The password is being reset. Use a password manager.",
    "I forgot my password, what now? 我忘记密码了，密码是什么？",
    "def login(password: str): password = read_password(); token = self.token",
    "from auth import PasswordResetForm2; raise InvalidToken(error.args[0])",
    "password=${DB_PASSWORD} api_key=<your-key> password: ****",
    "max_tokens=40000000 next_page_token=" + FAKE,
    "The secret is patience. Use sk-learn-compatible-estimators-only.",
]


def shape(text):
    return re.sub(r"\[([A-Z_]+)_[0-9a-f]{6}\]", r"<\1>", text)


def plain(marked):
    return re.sub("[«»]", "", marked)


def expected(label, marked):
    return re.sub("(?s)«.*»", f"<{label}>", marked)


@pytest.mark.parametrize(("label", "marked"), SECRET_CASES)
def test_secrets_are_masked_at_both_levels(label, marked):
    assert shape(SECRETS.mask(plain(marked))) == expected(label, marked)
    assert PERSONAL.mask(plain(marked)) == SECRETS.mask(plain(marked))


@pytest.mark.parametrize(("label", "marked"), PERSONAL_CASES)
def test_personal_details_are_masked_only_when_asked(label, marked):
    assert shape(PERSONAL.mask(plain(marked))) == expected(label, marked)
    assert SECRETS.mask(plain(marked)) == plain(marked)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert PERSONAL.mask(text) == text


def test_off_masks_nothing():
    off = Redactor("off", b"", [lambda text: [(0, 1, "X")]])
    assert off.mask(CARD) == CARD
    assert off.mask_data({"password": "x"}) == {"password": "x"}
    assert off.mask_message(as_message({"role": "user", "content": CARD})).text == CARD


def test_an_unknown_level_is_refused():
    with pytest.raises(InputError, match="level"):
        Redactor("all", b"")


@pytest.mark.parametrize(
    "forms",
    [
        (CARD, "4111 1111 1111 1111", "4111-1111-1111-1111"),
        ("13800138000", "+86 138-0013-8000", "１３８００１３８０００"),
        ("Ann@Example.com", "ann@example.com"),
    ],
)
def test_a_value_has_one_placeholder_for_each_user(forms):
    (placeholder,) = set(map(PERSONAL.mask, forms))
    assert placeholder != Redactor("personal", b"bob").mask(forms[0])


def test_different_values_have_different_placeholders():
    assert len(set(PERSONAL.mask("13800138000 15800138000").split())) == 2
    assert SECRETS.mask("password=Abc1") != SECRETS.mask("password=abc1")


def test_own_detectors_apply_and_leave_placeholders_alone():
    def badges(text):
        return [Span(*match.span(), "staff badge") for match in re.finditer(r"B-\d+|CARD", text)]

    redactor = Redactor("secrets", b"ann", [badges])
    masked = redactor.mask(f"B-17 has {CARD}")
    assert shape(masked) == "<STAFF_BADGE> has <CARD>"
    assert redactor.mask(masked) == masked


def test_a_span_outside_the_text_is_refused():
    with pytest.raises(InputError, match="detector"):
        Redactor("secrets", b"", [lambda text: [(0, 99, "X")]]).mask("short")


DATA = {
    "password": "open sesame",
    "headers": {"Authorization": "Bearer " + FAKE},
    "pin": 4821,
    "cards": [int(CARD)],
    "phone": {"number": 5550134},
    "ann@example.com": {"id": RESIDENT_ID, "note": 'Said "hi"\n202-555-0134'},
}
MASKED_DATA = {
    "password": "<PASSWORD>",
    "headers": {"Authorization": "<KEY>"},
    "pin": "<PASSWORD>",
    "cards": ["<CARD>"],
    "phone": {"number": "<PHONE>"},
    "<EMAIL>": {"id": "<ID>", "note": 'Said "hi"\n<PHONE>'},
}


def test_data_is_masked_by_value_and_by_key():
    assert json.loads(shape(json.dumps(PERSONAL.mask_data(DATA)))) == MASKED_DATA


def test_json_text_is_masked_like_the_data_it_holds():
    twice_encoded = json.dumps({"result": json.dumps(DATA)})
    assert json.loads(json.loads(PERSONAL.mask_data(twice_encoded))["result"]) == PERSONAL.mask_data(DATA)


def test_json_encoded_very_many_times_is_still_masked():
    text = "mail ann@example.com today"
    for _ in range(600):
        text = '"' + text.replace("\\", r"\u005c").replace('"', r"\u0022") + '"'
    assert "ann@" not in PERSONAL.mask(text)


def test_json_text_keeps_its_layout():
    layout = '{ "a":1.50,\n\t"a": "\\u00e9", "b" : %s }'
    assert PERSONAL.mask(layout % "1e3") == layout % "1e3"
    assert shape(PERSONAL.mask(layout % CARD)) == layout % '"<CARD>"'


def test_media_signatures_ids_and_ordinary_fields_stay():
    encoded = f"AAAA/{CARD}/AAA"
    data = [
        {"url": "data:image/png;base64," + encoded, "data": encoded * 30, "signature": encoded},
        {"id": CARD, "role": "tool", "content": "Done", "tool_call_id": "13800138000"},
        {"order": {"id": int(CARD)}, "max_tokens": 40000000, "password": {"type": "string"}, "token": "word"},
        {"password": None, "pin": True, "created": 1700000000000, "huge": 10**5000},
    ]
    assert PERSONAL.mask_data(data) == data


def test_a_signature_in_prose_is_masked():
    assert shape(PERSONAL.mask_data({"signature": "Ann, ann@example.com"})["signature"]) == "Ann, <EMAIL>"


def test_data_that_contains_itself_is_refused():
    data = []
    data.append(data)
    with pytest.raises(InputError, match="nested"):
        SECRETS.mask_data(data)


def test_every_form_of_a_message_gets_the_same_placeholders():
    sent = {
        "role": "assistant",
        "name": "ann@example.com",
        "content": [{"type": "text", "text": f"Charging {CARD}"}],
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": f'{{"card": {CARD}}}'}}
        ],
    }
    message = as_message(sent)
    message.reasoning = f"Use {CARD}"
    message.native = Native("test", lambda: sent)
    masked = PERSONAL.mask_message(message)

    placeholder = PERSONAL.mask(CARD)
    assert (masked.text, masked.reasoning) == (f"Charging {placeholder}", f"Use {placeholder}")
    assert json.loads(masked.tool_calls[0].arguments) == {"card": placeholder}
    assert shape(masked.name) == "<EMAIL>"
    assert masked.native.data() == masked.to_openai()
    assert message.to_openai() == sent


FRAGMENTS = [plain(marked) for _, marked in SECRET_CASES + PERSONAL_CASES] + ORDINARY
mixed_text = st.lists(st.sampled_from([*FRAGMENTS, *' \n"-.:@[]']) | st.text(max_size=4), max_size=6).map(
    "".join
)


@settings(deadline=None, max_examples=300)
@given(mixed_text)
def test_masking_twice_changes_nothing(text):
    masked = PERSONAL.mask(text)
    assert PERSONAL.mask(masked) == masked


@settings(deadline=None)
@given(st.lists(mixed_text, max_size=3), st.booleans())
def test_json_text_stays_valid(texts, ensure_ascii):
    masked = PERSONAL.mask(json.dumps(texts, ensure_ascii=ensure_ascii))
    assert json.loads(masked) == PERSONAL.mask_data(texts)


@pytest.mark.parametrize(
    "unit",
    [
        *("1", "1 ", "1.", "1234 ", "a@a.", "a'", "a:", "://a:", "１", "[", '"', "AB12 ", "sk-", "eyJ-"),
        *("pwd=", "pwd=a(", "password ", "token='", "密码", "data:", PEM[:32], f"{CARD} "),
    ],
)
def test_time_is_linear(unit):
    def seconds(length):
        text = "? " + unit * (length // len(unit))
        started = time.process_time()
        PERSONAL.mask(text)
        return time.process_time() - started

    # Sixteen times the text would take 256 times as long if time were quadratic.
    assert seconds(80_000) < 64 * seconds(5_000) + 0.05


def test_importing_compiles_and_loads_nothing():
    probe = (
        "import sys, contextmode.text.redact; from contextmode.text.cues import pattern, words;"
        "print(pattern.cache_info().currsize, words.cache_info().currsize, 'stdnum' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == ["0", "0", "False"]

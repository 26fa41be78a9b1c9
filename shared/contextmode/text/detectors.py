"""Finding cards, national ids, phones, IBANs and addresses: by shape, checksum and the words around them.

Every pattern either starts at a boundary and never backtracks, or has a bounded length, so time is linear.
"""

import ipaddress
from collections.abc import Iterator
from functools import cache

lazy from stdnum import iban, luhn, numdb
lazy from stdnum.iso7064 import mod_11_2

from contextmode.text.cues import cue_before, is_followed_by, is_named_ordinary, pattern

Found = Iterator[tuple[int, int, str]]

# The lengths that ISO/IEC 7812 allows a card number, and that a local or an international phone number has.
_FEWEST_CARD_DIGITS, _MOST_CARD_DIGITS = 12, 19
_PHONE_DIGITS = range(7, 16)

# Not a piece of a decimal, a UUID or a code such as "INV-2024-001".
_START = r"(?<![\w+])(?<!\d\.)(?<!\w-)"
_END = r"(?!\w|[.-]\d)"
_LONG_NUMBER = r"\d(?:[ ().-]{0,2}\d){5}"
_DATE = r"(?:19|20)\d\d([-. ]?)[01]?\d\1[0-3]?\d(?!\d)|[0-3]?\d([-. ])[0-3]?\d\2(?:19|20)\d\d(?!\d)"

# A lookahead, so that a card is found even when another number runs into it.
_CARD = rf"{_START}(?=(\d{{12,19}}|\d{{4}}([ .-] ?)\d{{4,6}}\2\d{{4,5}}(?:\2\d{{1,4}}){{0,2}}){_END})"
_ISSUED = r"""(?x)(?:
    4\d{12}(?:\d{3}){0,2}                           # Visa
  | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}   # Mastercard, Mir
  | 3[47]\d{13}                                     # American Express
  | 3(?:0[0-5]|[689]\d)\d{11}                       # Diners Club
  | 35\d{14} | (?:2131|1800)\d{11}                  # JCB
  | (?:6011|62\d\d|64[4-9]\d|65\d\d)\d{12,15}       # Discover, UnionPay
  | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}   # Maestro
)"""

_SSN = rf"{_START}(?!000|666|9)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_END}"
_RESIDENT_ID = rf"{_START}[1-8]\d{{5}}[ -]?(?:19|20)\d\d ?(?:0[1-9]|1[0-2])[0-3]\d[ -]?\d{{3}}[\dXx]{_END}"
_ANY_ID = (
    rf"{_START}(?:[A-Z]{{2}} (?=\d\d )|[A-Za-z]{{0,5}}+)"
    rf"\d(?:[ -]?\d){{5,17}}+(?: [A-D]\b|[A-Za-z\d]{{1,5}})?{_END}"
)

_PHONE = (
    r"(?<![\w+$€£¥￥])(?<!\d[.,:])(?<!\w[-/])"
    r"(?P<number>\+?(?:\(\+?\d{1,4}\)|\d)(?:[ .-]?(?:\(\d{1,4}\)|\d)){5,16})"
    r"(?: ?(?:x|ext\.? ?|转)\d{1,6})?(?![\w%]|[.,:/-]\d)"
)
_CHINESE_PHONE = (
    rf"{_START}(?:(?:\+|00)?86[ -]?)?"
    rf"(?:1[3-9]\d[ -]?\d{{4}}[ -]?\d{{4}}|0(?:10|2\d|[3-9]\d\d)-\d{{7,8}}){_END}"
)
_UNMISTAKABLE_PHONE = r"""(?x)
    \(?\+[1-9](?!\d*\.\d+\Z).{8,}                       # international
  | (?:(?:00)?1[ .-])?\d{3}([.-])\d{3}\1\d{4}           # North American
  | (?:1[ -]?)?\((?!(?:19|20)\d\d)\d{2,4}\).{7,}        # an area code in brackets
  | (?=.{11})0\d{1,4}([ .-])\d{2,8}(?:\2\d{2,4}){0,3}   # a trunk prefix, then groups
"""
_NOT_A_PHONE = r"(?:19|20)\d\d-(?:19|20)\d\d|\d+\.\d{1,2}|\d{1,3}(?:\.\d{1,3}){3}"

_EMAIL = r"(?<![\w.%+-])[\w.%+-]++(?:'[\w.%+-]++)?@(?:[A-Za-z\d-]{1,63}+\.){1,8}[A-Za-z]{2,24}(?![A-Za-z\d])"
_NOT_AN_EMAIL = r"git@|.*@\dx\.(?:png|jpe?g|webp|gif|svg)\Z"
_IBAN = r"\b(?=([A-Za-z]{2}\d\d(?:[A-Za-z\d]{11,30}|(?: [A-Za-z\d]{4}){2,7}(?: [A-Za-z\d]{1,3})?))\b)"
_IPV4 = r"(?<!\w)(?<!\w\.)(?<![=<>~]=)\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)"
_IPV6 = (
    r"(?<![\w.])(?<![\da-fA-F:]:)(?:[\da-fA-F]{0,4}:){2,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[\da-fA-F]{1,4}|:)(?!\w)"
)


def find_secret_numbers(text: str) -> Found:
    """Yield the start, end and label of each national id and payment card number."""
    if pattern(_LONG_NUMBER).search(text):
        yield from _national_ids(text)
        yield from _cards(text)


def find_personal_details(text: str) -> Found:
    """Yield the start, end and label of each e-mail address, IBAN, IP address and phone number."""
    if "@" in text:
        yield from _emails(text)
    if pattern(r"\d").search(text):
        yield from _ibans(text)
        yield from _ip_addresses(text)
        if pattern(_LONG_NUMBER).search(text):
            yield from _phones(text)


def _digits(value: str) -> str:
    return "".join(filter(str.isdigit, value))


def _cards(text: str) -> Found:
    done = 0
    for match in pattern(_CARD).finditer(text):
        start, value, separator = match.start(), match[1], match[2]
        if start < done:
            continue
        # An expiry date or a security code may have been read as further groups.
        while len(digits := _digits(value)) >= _FEWEST_CARD_DIGITS:
            if (
                len(digits) <= _MOST_CARD_DIGITS
                and luhn.is_valid(digits)
                and _is_card(digits, cue_before(text, start))
            ):
                done = start + len(value)
                yield start, done, "CARD"
                break
            value = value.rpartition(separator)[0] if separator else ""


def _is_card(digits: str, cue: str) -> bool:
    """One number in ten passes Luhn, so it takes an issuer's prefix or the word "card" as well."""
    return cue == "card" or (cue != "ordinary" and pattern(_ISSUED).fullmatch(digits) is not None)


def _national_ids(text: str) -> Found:
    for match in pattern(_SSN).finditer(text):
        if not is_named_ordinary(text, match.start()):
            yield *match.span(), "ID"
    for match in pattern(_RESIDENT_ID).finditer(text):
        if mod_11_2.is_valid(_digits(match[0][:-1]) + match[0][-1].upper()):
            yield *match.span(), "ID"
    for match in pattern(_ANY_ID).finditer(text):
        start, end = match.span()
        if cue_before(text, start) == "national_id" and not _is_date_or_quantity(match[0], text, end):
            yield start, end, "ID"


def _is_date_or_quantity(value: str, text: str, end: int) -> bool:
    return pattern(_DATE).match(value) is not None or is_followed_by("unit", text, end)


def _phones(text: str) -> Found:
    for match in pattern(_CHINESE_PHONE).finditer(text):
        if not is_named_ordinary(text, match.start()) and not is_followed_by("unit", text, match.end()):
            yield *match.span(), "PHONE"
    for match in pattern(_PHONE).finditer(text):
        number = match["number"]
        start, end = match.span()
        if len(_digits(number)) not in _PHONE_DIGITS or pattern(_NOT_A_PHONE).fullmatch(number):
            continue
        if pattern(_UNMISTAKABLE_PHONE).fullmatch(number):
            is_phone = number[0] in "+(" or not is_named_ordinary(text, start)
        else:
            cue = cue_before(text, start)
            is_phone = cue == "phone" or (not cue and is_followed_by("phone_suffix", text, end))
        if is_phone and not _is_date_or_quantity(number, text, end):
            yield start, end, "PHONE"


def _emails(text: str) -> Found:
    for match in pattern(_EMAIL).finditer(text):
        start = match.start()
        is_url_login = pattern(r"://[^\s/?=,]*+\Z").search(text, max(0, start - 100), start)
        if not is_url_login and not pattern(_NOT_AN_EMAIL).match(match[0]):
            yield *match.span(), "EMAIL"


def _ibans(text: str) -> Found:
    for match in pattern(_IBAN).finditer(text):
        value, length = match[1], _iban_length(match[1][:2].upper())
        if " " in value:
            # Short words that follow may have been read as further groups.
            value = value[: length + (length - 1) // 4]
        if length and _is_iban(value):
            yield match.start(), match.start() + len(value), "IBAN"


@cache
def _iban_length(country: str) -> int:
    """The length of that country's IBANs, or 0 if it has none."""
    layout = numdb.get("iban").info(country)[0][1].get("bban")
    return 4 + sum(map(int, pattern(r"\d+").findall(layout))) if layout else 0


def _is_iban(value: str) -> bool:
    return iban.is_valid(value, check_country=False)


def _ip_addresses(text: str) -> Found:
    for match in pattern(_IPV4).finditer(text):
        if _is_host_address(match[0]) and cue_before(text, match.start()) != "version":
            yield *match.span(), "IP"
    if text.count(":") >= 2:
        for match in pattern(_IPV6).finditer(text):
            # A slice such as "[1::2]" is a valid address too, but real ones have a full group.
            if pattern(r"(?=\w{0,3}\d)\w{4}").search(match[0]) and _is_host_address(match[0]):
                yield *match.span(), "IP"


def _is_host_address(value: str) -> bool:
    """Loopback and wildcard addresses identify nobody, and technical advice needs them."""
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)

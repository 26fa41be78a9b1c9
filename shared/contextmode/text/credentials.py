"""Finding passwords, API keys and private keys: by their shape, or by the words that introduce them."""

import re
from collections.abc import Iterator
from functools import cache

from contextmode.text.cues import any_of, pattern, words

_LABELS = {"password": "PASSWORD", "pin": "PASSWORD", "key": "KEY"}

_SHORTEST_KEY = 16
"""No provider issues a shorter key, so a shorter value needs a word such as "is" to tie it to its cue."""

_KNOWN_KEY = r"""(?x)(?<![\w-])(?:
    sk-(?=[\w-]{0,80}[A-Z\d])[\w-]{20,}+            # OpenAI, Anthropic and their imitators
  | (?:[sr]k_(?:live|test)|whsec)_\w{16,}+          # Stripe
  | (?:gh[pousr]|hf|npm|gsk)_[A-Za-z\d]{30,}+       # GitHub, Hugging Face, npm, Groq
  | (?:github_pat_|glpat-|pypi-AgE|xox[abeprs]-)[\w-]{20,}+
  | (?:AKIA|ASIA)[A-Z\d]{16}\b | LTAI[A-Za-z\d]{12,20}\b | AKID[A-Za-z\d]{32}\b   # AWS, Alibaba, Tencent
  | AIza[\w-]{35,}+ | ya29\.[\w-]{20,}+             # Google
  | SG\.[\w-]{20,}+\.[\w-]{20,}+                    # SendGrid
  | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+              # JSON web tokens
)"""
# Letters with digits, or a long unbroken run: not a word, a count or a date.
_ANY_KEY = r"(?=[!-~]{8,}+\Z)(?:(?=.*\d).*[A-Za-z]|[A-Za-z\d]{20})"
# A key that was cut off before its last line is still a key.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----"
    r"(?:(?:[\w\s+/=:,.\\]|-(?!-))*+-----END [A-Z ]{1,40}-----|(?:(?:\s|\\n)++[\w+/=]{16,}+)++)"
)
_URL_PASSWORD = r"://[^\s:/@]{0,128}+:([^\s/\x1a]{1,128})@(?=[\w\[])"
# Printable ASCII, up to a quote or the next field of a query or connection string.
_VALUE_CHARACTER = r"""(?:(?![&;,]\w{1,30}=|\\[nr"])[!#-&(-_a-~])"""
_CODE = r"[A-Za-z_][\w.]*+[(\[]|[A-Za-z_]+(?:[._][A-Za-z_]+)++\Z"
_BLANK = r"(?:\$\{?[A-Z_]+\}?|\$?\{.*\}?|<.*>|%s|[*xX.•_\x1a-]+)\Z"
_CLAUSE_END = r" *(?:[^\w ]|\Z|and\b|but\b|so\b)"


def find_credentials(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and label of each private key, password and API key."""
    for match in pattern(_PRIVATE_KEY).finditer(text):
        yield *match.span(), "PRIVATE_KEY"
    for match in pattern(_URL_PASSWORD).finditer(text):
        if not pattern(_BLANK).match(match[1]):
            yield *match.span(1), "PASSWORD"
    # Plain searches rule out most text far faster than the full patterns can.
    if pattern(rf"[\w-]{{{_SHORTEST_KEY}}}").search(text):
        for match in pattern(_KNOWN_KEY).finditer(text):
            yield *match.span(), "KEY"
    if any(map(text.lower().__contains__, _triggers())):
        yield from _introduced(text)


def label_of_field(name: str, value: str) -> str | None:
    """The label for the whole of a value that is stored under a telling name, such as `db_password`."""
    if not any(map(name.lower().__contains__, _triggers())):
        return None
    cue = pattern(_cue() + r"\d?\Z").search(name)
    kind = cue.lastgroup if cue else None
    if kind not in _LABELS or pattern(_BLANK).match(value):
        return None
    if kind == "key" and (scheme := pattern(r"(?i)(?:bearer|basic|token) ").match(value)):
        value = value[scheme.end() :]
    return _LABELS[kind] if _is_credential(kind, value) else None


def _introduced(text: str) -> Iterator[tuple[int, int, str]]:
    done = 0
    for cue in pattern(_cue()).finditer(text):
        kind = cue.lastgroup
        if kind not in _LABELS or cue.start() < done:
            continue
        for tail in _tails():
            match = tail.match(text, cue.end())
            if match and (span := _value_span(kind, match)):
                done = span[1]
                yield *span, _LABELS[kind]
                break


def _value_span(kind: str, match: re.Match[str]) -> tuple[int, int] | None:
    text = match.string
    if quoted := match["quoted"]:
        is_secret = not pattern(_BLANK).match(quoted) and _is_credential(kind, quoted)
        return match.span("quoted") if is_secret else None
    start = match.start("bare")
    value = _trim(match["bare"])
    if not _is_credential(kind, value) or pattern(_BLANK).match(value) or pattern(_CODE).match(value):
        return None
    if kind == "key" and not match["link"] and len(value) < _SHORTEST_KEY:
        return None
    if kind == "password" and not _reads_as_password(value, match["link"] or "", text, start + len(value)):
        return None
    # Only a bounded head has been read so far, which keeps a run of rejected values linear.
    whole = pattern(_VALUE_CHARACTER + "*+").match(text, start)
    return start, start + len(_trim(whole[0] if whole else value))


def _trim(value: str) -> str:
    return value.rstrip(".,;:?)]}")


def _is_credential(kind: str, value: str) -> bool:
    if kind == "pin":
        return value.isdigit() and 3 <= len(value) <= 8
    if kind == "key":
        return pattern(_ANY_KEY).match(value) is not None
    return bool(value.strip())


def _reads_as_password(value: str, link: str, text: str, end: int) -> bool:
    """Tell "my password is swordfish" from "my password is being reset" and "password manager"."""
    if len(value) < 3 or value.lower() in words("not_a_value"):
        return False
    if pattern(r"\d|[a-z][A-Z]|[@#$%^&*!]\w").search(value):
        return bool(link) or (len(value) >= 6 and value[0].isalnum())
    if not link or link.strip().lower() in ("to", "as"):
        return False
    return "=" in link or pattern(_CLAUSE_END).match(text, end) is not None


@cache
def _cue() -> str:
    cursor = f"{any_of('cursor')}[ _-]?{any_of('key')}"
    return f"(?:{cursor}|" + "|".join(f"(?P<{kind}>{any_of(kind)})" for kind in _LABELS) + ")"


@cache
def _tails() -> tuple[re.Pattern[str], ...]:
    """What may follow a cue: the value straight away, or after a few words such as "for the router"."""
    link = rf"""\\?["']?\]?\*{{0,2}} {{0,8}}(?:=>|:=|[:=](?!=))(?:\*\* )?| ?{any_of("link")} ?:?"""
    value = (
        r""" {0,8}(?:(?<=:)\r?\n(?=[!-9;-~]{0,40}\d))?(?:(?i:basic|bearer) )?"""
        rf"""(?:\\?["'`“‘「](?P<quoted>[^\s"'`”’」,:)][^\n"'`”’」]{{0,400}}?)\\?["'`”’」]"""
        rf"|(?P<bare>{_VALUE_CHARACTER}{{1,100}}+))"
    )
    subject = r"(?: (?:for|to|of|on|at)(?: [\w.@'\x1a-]{1,40}){1,4}?|[\u4e00-\u9fff]{1,4}?)"
    leads = rf"(?:(?P<link>{link})|(?= )|(?<![A-Za-z]))", rf"{subject}(?P<link>{link})"
    return tuple(pattern(lead + value) for lead in leads)


@cache
def _triggers() -> tuple[str, ...]:
    """The fewest substrings of which every cue holds one."""
    ends = {word.rpartition("_")[2] for kind in _LABELS for word in words(kind)} - {"number"}
    return tuple(end for end in ends if not any(other in end for other in ends - {end}))

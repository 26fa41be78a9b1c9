"""Storing fresh counts and search terms for messages that an earlier version analysed, so that they cost once."""

import json
from dataclasses import replace

from contextmode.messages import to_json
from contextmode.store import log
from contextmode.store.address import Address
from contextmode.store.database import Database
from contextmode.store.log import Event
from contextmode.store.payloads import MessageData
from contextmode.text.tokens import Tokenizer
from contextmode.view.codec import analysis_name, decode_message, is_outdated, measure

_PAGE = 200
"""Events rewritten in one transaction, which other writers wait for."""


def reanalyse(database: Database, address: Address, tokenizer: Tokenizer) -> bool:
    """Bring a session's stored analysis up to date. It is a step for `Background`, and needs no second one."""
    after = 0
    while True:
        with database.read() as connection:
            epoch = log.read_clock(connection, address).epoch
            page = log.read_session(connection, address, after, _PAGE)
        if not page:
            return False
        after = page[-1].seq
        if fresh := [new for event in page if (new := _reanalysed(event, tokenizer))]:
            with database.transaction(address.owner) as connection:
                log.update_analysis(connection, address, epoch, fresh)


def _reanalysed(event: Event, tokenizer: Tokenizer) -> Event | None:
    if event.kind != MessageData.event_kind:
        return None
    data = MessageData.from_data(json.loads(event.data))
    if not is_outdated(data, tokenizer):
        return None
    counts, blob = measure(decode_message(data, event.native), tokenizer)
    data = replace(data, tokens=counts, analysis=analysis_name(tokenizer))
    return event._replace(data=to_json(data.to_data()), blob=blob)

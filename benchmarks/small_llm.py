"""A small local model as the `llm`, on one LoCoMo conversation. Its weak output must cost no retention.

python -m benchmarks.small_llm DATA_DIR --model google/flan-t5-small --show

Needs torch and transformers. Exits with 1 if retention is lower with the model than without it.
"""

import argparse
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.suites import SUITES, Case, locomo, with_the_thread
from contextmode import ContextMode, Policy
from contextmode.evaluate import validity_problems
from contextmode.evaluate.probes import missing_sentences

_REPLY_TOKENS = 120
_PATIENT_SECONDS = 3600


class LocalModel:
    """A Hugging Face chat or text-to-text model, decoding greedily on one thread."""

    def __init__(self, name: str, show: bool) -> None:
        import torch
        import transformers

        torch.set_num_threads(1)
        self._is_chat = not transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        loader = transformers.AutoModelForCausalLM if self._is_chat else transformers.AutoModelForSeq2SeqLM
        self._model = loader.from_pretrained(name, dtype=torch.float32)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._show = show

    def __call__(self, messages: list[dict[str, Any]]) -> str:
        if self._is_chat:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        else:
            text = "\n\n".join(message["content"] for message in messages)
        inputs = self._tokenizer(text, return_tensors="pt")
        output = self._model.generate(**inputs, max_new_tokens=_REPLY_TOKENS, do_sample=False)[0]
        new = output[inputs["input_ids"].shape[1] :] if self._is_chat else output
        reply: str = self._tokenizer.decode(new, skip_special_tokens=True)
        if self._show:
            print(f"{messages[0]['content'].split()[0]}: {reply!r}", flush=True)
        return reply


def play(case: Case, length: int, llm: LocalModel | None) -> tuple[list[bool], dict[str, Any]]:
    """Whether each question's evidence is in its prompt, and the metrics, after so many messages."""
    messages = case.messages[:length]
    policy = Policy(max_tokens=SUITES["locomo"].budget, helper_timeout=_PATIENT_SECONDS)
    passed = []
    with ContextMode(policy=policy, llm=llm) as memory:
        session = memory.session(case.name)
        for message in messages:
            session.extend([message])
            memory.flush()
        for probe in case.probes:
            if not missing_sentences(probe.evidence, messages):
                prompt = session.build(probe.question, now=messages[-1]["at"]).to_openai()
                needed = with_the_thread(probe, messages).evidence
                passed.append(not missing_sentences(needed, prompt) and not validity_problems(prompt))
        turns = session.transcript(offset=len(messages) - 1)[0]["turn"]
        return passed, {**memory.metrics(), "turns": turns}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--model", default="google/flan-t5-small", help="a Hugging Face model, or a folder")
    parser.add_argument("--conversation", type=int, default=0, choices=range(10))
    parser.add_argument("--messages", type=int, help="stop after so many, and ask only about those")
    parser.add_argument("--show", action="store_true", help="print all that the model writes")
    options = parser.parse_args()

    case = next(islice(locomo(options.data, "all"), options.conversation, None))
    length = options.messages or len(case.messages)
    alone, _ = play(case, length, None)
    helped, metrics = play(case, length, LocalModel(options.model, options.show))
    print(f"{options.model} on {case.name}: {metrics['turns']} turns, {metrics['helper_calls']} calls")
    print(f"tokens in {metrics['helper_input_tokens']}, out {metrics['helper_output_tokens']}")
    for reason, times in sorted(metrics["helper_failure_reasons"].items(), key=lambda item: -item[1]):
        print(f"{times:>5}  {reason}")
    print(f"retention without the model {sum(alone)}/{len(alone)}, with it {sum(helped)}/{len(helped)}")
    raise SystemExit(sum(helped) < sum(alone))


if __name__ == "__main__":
    main()

"""Mutates the seeds of a label parser, and counts each exception other than its stated refusals as a failure."""

import random
import re
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.fuzz_parsers import Parser

# A string, a number, an innermost JSON container, an XML element without children, or a word.
TOKEN = re.compile(rb'"[^"\n]*"|-?[0-9][0-9.]*|\[[^\[\]]*\]|\{[^{}]*\}|<(\w+)[^<>]*(?:/>|>[^<]*</\1>)|\w+')
VALUES = [
    b"", b"null", b"true", b"[]", b"{}", b"[[]]", b"[null]", b'[{}]', b'""', b'"text"', b'"1"', b'"nan"', b'"-1"', b"0",
    b"-1", b"0.5", b"1e308", b"-1e999", b"NaN", b"1,5", b"4294967296", b"9" * 30, b"9" * 400, b"9" * 5000, b'"1e308"',
    b'"\\ud800"', b'"\\u0000"', b'"\\u001e"', b'"\xff\xc3"', b'"../a"', b'"http://["', b"\n", b"\r", b"&amp;", b"&a;",
    b"[" * 3000 + b"]" * 3000, b"<a>" * 3000 + b"</a>" * 3000,
]  # fmt: skip


def mutate_tokens(content: bytes, rng: random.Random) -> bytes:
    """Replace up to three tokens, so that most mutants stay well-formed and reach the code behind the syntax check."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        token = TOKEN.search(content, rng.randrange(len(content) + 1))
        other = TOKEN.search(content, rng.randrange(len(content) + 1))
        if token:
            value = other[0] if other and rng.random() < 0.25 else rng.choice(VALUES)
            content = content[: token.start()] + value + content[token.end() :]
    return content


def run_label_fuzzer(
    parser: Parser, mutate_bytes: Callable[[bytes, random.Random], bytes], seed: int, count: int, failures: Path
) -> Counter[str]:
    """Parse `count` mutants, and write those that fail to the directory `failures`."""
    for content in parser.seeds:
        parser.parse(content)  # the mutants of a refused seed would test nothing
    rng = random.Random(seed)
    counts = Counter[str]()
    for index in range(count):
        mutant = rng.choice([mutate_tokens, mutate_tokens, mutate_bytes])(rng.choice(parser.seeds), rng)
        try:
            parser.parse(mutant)
            counts["parsed"] += 1
        except parser.refusals:
            counts["refused"] += 1
        except Exception as error:
            counts["failed"] += 1
            failures.mkdir(parents=True, exist_ok=True)
            (failures / str(index)).write_bytes(mutant)
            frame = traceback.extract_tb(error.__traceback__)[-1]
            print(f"{failures / str(index)}: raised {error!r:.200} at {frame.filename}:{frame.lineno}", flush=True)
    return counts

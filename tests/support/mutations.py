"""Equivalent encodings of a text file, and a mutation fuzzer for the file readers."""

import collections
import random

TEXT_ENCODERS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "trailing blanks": lambda text: text.replace("\n", " \t \n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n  \n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace("  ", "\t").replace(" ", "\t").encode(),
}

_SPECIAL_TOKENS = b"""
nan inf -inf 1e400 1e308 -1e308 1e30 -1e30 1e-320 0 -1 2 0.5 99999999999999999999 2147483648 * $ : 1: :1
0:1 1:nan 2147483646:1 qid:3 # \xff \xc3\xa9 \xc2\xb2:1 \x00 \x1f\x8b N G L E FR MI UP FX BV 'MARKER'
'INTORG' NAME ROWS RHS RANGES QMATRIX QSECTION OBJSENSE OBJNAME MAX ENDATA SV rho label probA one_class
nu_svr precomputed
""".split()


def mutate_text(data, rng):
    """Return `data` after one to three random mutations of its lines, tokens or bytes."""
    lines = data.split(b"\n")
    for _ in range(rng.choice([1, 1, 2, 3])):
        i, j = rng.randrange(len(lines)), rng.randrange(len(lines))
        mutation = rng.randrange(10)
        tokens = lines[i].split() or [b""]
        offset = rng.randrange(len(lines[i]) + 1)
        if mutation == 0:
            lines[i] = b""
        elif mutation == 1:
            lines.insert(j, lines[i])
        elif mutation == 2:
            lines[i], lines[j] = lines[j], lines[i]
        elif mutation == 3:
            lines[i:] = [lines[i][:offset]]
        elif mutation == 4:
            lines[i] = lines[i][:offset] + rng.randbytes(rng.randrange(2)) + lines[i][offset + 1 :]
        elif mutation == 5:
            lines[i] = lines[i].replace(rng.choice(tokens), b"", 1)
        elif mutation == 6:
            lines[i] = b" ".join([lines[i][:offset], rng.choice(_SPECIAL_TOKENS), lines[i][offset:]])
        else:
            token = rng.choice(_SPECIAL_TOKENS if mutation < 9 else lines[j].split() or _SPECIAL_TOKENS)
            lines[i] = lines[i].replace(rng.choice(tokens), token, 1)
    return b"\n".join(lines)


def fuzz_reader(read, samples, expected_errors, path, rounds, seed=0):
    """Count the mutated samples that `read` accepts, and that raise each of `expected_errors`."""
    rng = random.Random(seed)
    outcomes = collections.Counter()
    for _ in range(rounds):
        path.unlink(missing_ok=True)  # truncating an existing file forces a flush to disk
        path.write_bytes(mutate_text(rng.choice(samples), rng))
        try:
            read(path)
            outcomes["read"] += 1
        except expected_errors as error:
            assert "\n" not in str(error)
            outcomes[type(error).__name__] += 1
    return outcomes

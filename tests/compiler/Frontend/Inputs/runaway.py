"""Prints programs that are too deep or too long to compile, in the form that split-file reads."""

N = 20_000
PROGRAMS = {
    "parentheses": "A = " + "(" * N + "1" + ")" * N,
    "signs": "A = " + "-" * N + "1",
    "nots": "A = " + "not " * N + "1",
    "powers": "A = " + "1 ** " * N + "1",
    "lambdas": "A = " + "lambda: " * N + "1",
    "blocks": "".join(" " * i + "def f():\n" for i in range(300)),
    "elifs": "def f():\n if 0: pass\n" + " elif 0: pass\n" * N,
    "sum": "A = " + "1 + " * 10 * N + "1",
    "attributes": "A = f32" + ".a" * 10 * N,
    "calls": "def f(): return " + "-" * 150 + "f()\nf()",
    "tuple": "A = ()\n" + "A = (A, A)\n" * 64,
    "fibonacci": "def f(n): return n if n < 2 else f(n - 1) + f(n - 2)\nf(60)",
}
for name, text in PROGRAMS.items():
    print(f"#--- {name}.tile\n{text}")

"""Runs the real lm-eval and Inspect on stub models, and leaves their logs in the current folder.

It needs a Python that has both, and imports nothing of cas. `evaluators.py` beside it runs it.
"""

import json
import random
import sys
from pathlib import Path

MODELS = {"strong": 0.8, "weak": 0.4}
NAMES = ["Ann", "Bob", "Cem", "Dua", "Eve", "Fay"]
SUMS = [
    {"question": f"{name} has {a} pears and picks {b} more. How many pears now?", "answer": str(a + b)}
    for a, name in enumerate(NAMES, 2)
    for b in (3, 11)
]
SUMS += SUMS[:2]  # real benchmarks repeat items, and count each time


def gives_right_answer(model, *about):
    return random.Random(repr((model, about))).random() < MODELS[model]


def answer_to(text):
    return int(next(row["answer"] for row in reversed(SUMS) if row["question"] in text))


def write_lm_eval_tasks():
    choices = [
        {"question": row["question"], "choices": [str(int(row["answer"]) + n - at % 2) for n in (0, 1, 100)]}
        | {"label": at % 2}
        for at, row in enumerate(SUMS)
    ]
    Path("tasks").mkdir()
    for name, rows in (
        ("sums", SUMS),
        ("picks", choices),
        ("pairs", [{**r, "choices": r["choices"][:2]} for r in choices[:9]]),
    ):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def task(name, data, output_type, metrics, **more):
        common = {
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": f"{data}.jsonl"}},
            "test_split": "test",
        }
        listed = [{"metric": metric} if isinstance(metric, str) else metric for metric in metrics]
        fields = {"task": name, **common, "output_type": output_type, "doc_to_text": "Q: {{question}}\nA:"}
        Path(f"tasks/{name}.yaml").write_text(json.dumps({**fields, "metric_list": listed, **more}))

    def regex(name, pattern, *more):
        return {
            "name": name,
            "filter": [{"function": "regex", "regex_pattern": pattern}, *more, {"function": "take_first"}],
        }

    generated = {"doc_to_target": "answer", "generation_kwargs": {"until": ["Q:"]}}
    filters = [regex("strict-match", r"#### (\d+)"), regex("flexible-extract", r"(\d+)")]
    task("sums", "sums", "generate_until", ["exact_match"], filter_list=filters, **generated)
    votes = [regex("first", r"(\d+)"), regex("maj@3", r"(\d+)", {"function": "majority_vote"})]
    task("votes", "sums", "generate_until", ["exact_match"], filter_list=votes, repeats=3, **generated)
    picked = {"doc_to_target": "label", "doc_to_choice": "choices"}
    task("picks", "picks", "multiple_choice", ["acc", "acc_norm", "acc_mutual_info"], **picked)
    task("pairs", "pairs", "multiple_choice", ["acc", "f1", "mcc"], **picked)
    task("endings", "sums", "loglikelihood", ["perplexity", "acc"], doc_to_target="answer")
    task("texts", "sums", "loglikelihood_rolling", ["word_perplexity", "bits_per_byte"], doc_to_target="question")
    group = {"group": "choosing", "task": ["picks", "pairs"], "aggregate_metric_list": [{"metric": "acc"}]}
    Path("tasks/choosing.yaml").write_text(json.dumps(group))


def run_lm_eval():
    from lm_eval.__main__ import cli_evaluate
    from lm_eval.api import metrics
    from lm_eval.api.model import LM
    from lm_eval.api.registry import register_model

    @register_model("stub")
    class Stub(LM):
        def __init__(self, pretrained, **_):
            super().__init__()
            self.name = pretrained

        def generate_until(self, requests):
            prompts = [request.args[0] for request in requests]
            numbers = [answer_to(text) + (not gives_right_answer(self.name, at)) for at, text in enumerate(prompts)]
            return [f" #### {number}" if at % 3 else f" It is {number}." for at, number in enumerate(numbers)]

        def loglikelihood(self, requests):
            def rate(context, ending):
                is_liked = (
                    bool(context) and int(ending) == answer_to(context) and gives_right_answer(self.name, context)
                )
                return -random.Random(self.name + context + ending).uniform(1, 2) * (1 if is_liked else 3), is_liked

            return [rate(*request.args) for request in requests]

        def loglikelihood_rolling(self, requests):
            return [-len(request.args[0]) * (1 - MODELS[self.name]) for request in requests]

    metrics.bootstrap_stderr = lambda *_, **__: 0.0  # it takes minutes, and changes no score
    write_lm_eval_tasks()
    for model in MODELS:
        sys.argv[1:] = ["--model", "stub", "--model_args", f"pretrained={model}", "--include_path", "tasks"]
        sys.argv += ["--tasks", "sums,votes,choosing,endings,texts", "--log_samples", "--output_path", "lm-eval"]
        cli_evaluate()
    for path in Path("lm-eval").glob("*/results_*.json"):  # it describes the machine
        path.write_text(json.dumps(json.loads(path.read_text()) | {"pretty_env_info": ""}, indent=2))


def run_inspect():
    import inspect_ai
    from inspect_ai import model as models
    from inspect_ai import scorer as scorers
    from inspect_ai.dataset import Sample
    from inspect_ai.log import _log as errors
    from inspect_ai.solver import generate, solver

    @scorers.scorer(metrics=[scorers.accuracy(), scorers.stderr()])
    def closeness():
        async def score(state, target):
            gap = abs(int(state.output.completion.split()[-1]) - int(target.text))
            return scorers.Score(value="CPIN"[gap], explanation=f"It is off by {gap}.")

        return score

    @scorers.scorer(metrics={"overlap": [scorers.mean(), scorers.std()], "exact": [scorers.accuracy()]})
    def digits():
        async def score(state, target):
            said = state.output.completion.split()[-1]
            overlap = len(set(said) & set(target.text)) / len(set(said) | set(target.text))
            return scorers.Score(value={"overlap": overlap, "exact": said == target.text})

        return score

    @solver
    def answer(name, fails=False):
        async def solve(state, _):
            if fails and (state.sample_id, state.epoch) in ((3, 1), (3, 2), (3, 3), (5, 2)):
                raise RuntimeError("the provider is down")
            about = state.sample_id, state.epoch
            gap = 0 if gives_right_answer(name, about) else 1 + sum(about) % 3
            parts = [
                models.ContentReasoning(reasoning="Let me add."),
                models.ContentText(text=f"It is {answer_to(state.input_text) + gap}"),
            ]
            state.output = models.ModelOutput.from_content(name, parts)
            state.messages.append(state.output.message)
            return state

        return solve

    # A traceback has the machine's paths.
    errors.format_traceback = lambda *_, **__: ("", "")

    def chats():
        system = "Answer with a number."
        turns = (
            [models.ChatMessageSystem(content=system), models.ChatMessageUser(content=r["question"])] for r in SUMS
        )
        return [Sample(input, target=row["answer"]) for input, row in zip(turns, SUMS, strict=True)]

    for name in MODELS:
        plain = [Sample(row["question"], target=row["answer"]) for row in SUMS]
        reducers = inspect_ai.Epochs(3, ["mean", "max", "pass_at_2"])
        tasks = [
            inspect_ai.Task(chats(), solver=answer(name), scorer=[closeness(), digits()], epochs=3, name="chats"),
            inspect_ai.Task(plain, solver=answer(name), scorer=closeness(), epochs=reducers, name="best"),
            inspect_ai.Task(plain, solver=answer(name, True), scorer=closeness(), epochs=3, name="flaky"),
            inspect_ai.Task(plain[:4], solver=generate(), scorer=scorers.includes(), name="mock"),
        ]
        for format in ("eval", "json") if name == "strong" else ("eval",):
            folder = f"inspect/{name}-{format}"
            options = {"log_dir": folder, "log_format": format, "display": "none", "fail_on_error": False}
            logs = inspect_ai.eval(tasks, model=f"mockllm/{name}", temperature=MODELS[name], **options)
            reported = [
                [log.eval.task, score.scorer, score.name, score.reducer, metric, found.value]
                for log in logs
                for score in log.results.scores
                for metric, found in score.metrics.items()
            ]
            Path(f"{folder}.json").write_text(json.dumps(reported))


if __name__ == "__main__":
    run_lm_eval()
    run_inspect()

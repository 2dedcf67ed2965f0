"""Inspect's mock model, on six questions in two epochs, with two scorers. One model skips a question."""

import random

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes, match


def mock(name, skill):
    dice = random.Random(name)

    def reply(messages, *_):
        twice = 2 * int(messages[-1].text[0])
        output = ModelOutput.from_content(name, str(twice) if dice.random() < skill else "2 or 4, or neither")
        output.usage = ModelUsage(input_tokens=4, output_tokens=1, total_tokens=5, total_cost=skill / 100)
        return output

    return get_model(f"mockllm/{name}", custom_outputs=reply)


for name, skill, questions, form in (("small", 0.4, range(1, 6), "json"), ("large", 0.8, range(6), "eval")):
    samples = [Sample(f"{i} + {i} =", target=str(2 * i), id=i) for i in questions]
    task = Task(samples, scorer=[match(), includes()], epochs=2, name="sums")
    eval(task, mock(name, skill), log_dir="../inspect", log_format=form, display="none")

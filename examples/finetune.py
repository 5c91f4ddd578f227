"""Fine-tunes a small encoder to tell which package of Python's own library a docstring is from.

It is an ordinary script for Hugging Face's Trainer, and knows nothing of Muster. docs/tutorial.md runs it.
"""

import argparse
import ast
import random
import sysconfig
from pathlib import Path

import transformers
from transformers.trainer_utils import get_last_checkpoint

PACKAGES = ["asyncio", "email", "logging", "unittest"]


def docstrings() -> list[tuple[str, int]]:
    """Each with the number of its package, in a fixed, shuffled order."""
    found = {}
    for label, package in enumerate(PACKAGES):
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                    found[text] = label
    return random.Random(0).sample(list(found.items()), len(found))


def accuracy(result: transformers.EvalPrediction) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--lr", type=float, default=1e-5)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.model, id2label=dict(enumerate(PACKAGES))
    )
    rows = [
        {**tokenizer(text, truncation=True, max_length=32), "label": label} for text, label in docstrings()
    ]
    settings = transformers.TrainingArguments(
        "checkpoints",
        learning_rate=args.lr,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=16,
        logging_steps=5,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
    )
    trainer = transformers.Trainer(
        model,
        settings,
        train_dataset=rows[200:],
        eval_dataset=rows[:200],
        processing_class=tokenizer,
        compute_metrics=accuracy,
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint("checkpoints"))
    trainer.save_model("model")


if __name__ == "__main__":
    main()

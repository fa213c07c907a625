"""Print the JSON Schema of a job file: `.venv/bin/python scripts/job_schema.py > docs/job.schema.json`.

Fields and their forms come from the reader's models, and descriptions from the tables of job-files.md.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from batch_backend.formats.google import schema
from batch_backend.formats.google.values import KEPT, OUTPUT_ONLY

MANUAL = Path(__file__).parent.parent / "docs" / "reference" / "job-files.md"
MODELS = {
    "job": schema.GoogleJob,
    "group": schema.TaskGroup,
    "task spec": schema.TaskSpec,
    "runnable": schema.GoogleRunnable,
    "container": schema.GoogleContainer,
}
"""The model that each first cell of the manual's tables stands for."""
MARKS = {
    KEPT: "For Google's VMs; the local engine keeps it with the job",
    OUTPUT_ONLY: "Output only; ignored",
}

Json = dict[str, Any]


def descriptions() -> dict[tuple[type, str], str]:
    """Return the manual's description of each field, by model and field name."""
    found = {}
    model = None
    for where, fields, text in re.findall(r"^\|(.*?)\|(.*?)\|(.*)\|$", MANUAL.read_text(), re.MULTILINE):
        if where.strip():  # an empty first cell repeats the one above
            model = MODELS.get(where.strip())
        if model:
            for field in re.findall(r"`(\w+)[^`]*`", fields):
                found[model, field] = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text.strip())
    return found


class Generator(GenerateJsonSchema):
    """This generator describes what the reader accepts, which is more than the models' types say."""

    described = descriptions()

    def field_title_should_be_set(self, _: Any) -> bool:
        return False

    def default_schema(self, core: Any) -> Json:
        """Leave the default out, as the models' defaults only stand for absence."""
        return self.generate_inner(core["schema"])

    def nullable_schema(self, core: Any) -> Json:
        return self.generate_inner(core["schema"])

    def str_schema(self, _: Any) -> Json:
        """Allow a number or a truth value where text is due, as the reader takes it as it was typed."""
        return {"type": ["string", "number", "boolean"]}

    def model_schema(self, core: Any) -> Json:
        """Add descriptions and snake_case names.

        Those go among the patterns, which editors accept but do not offer.
        """
        model = core["cls"]
        result = super().model_schema(core)
        required = result.pop("required", [])
        result.pop("description", None)
        for name, field in model.model_fields.items():
            marked = next((text for mark, text in MARKS.items() if mark in field.metadata), None)
            if text := self.described.get((model, field.alias), marked):
                result["properties"][field.alias]["description"] = text
            if name != field.alias:
                result.setdefault("patternProperties", {})[f"^{name}$"] = result["properties"][field.alias]
            if field.alias in required:
                spellings = [{"required": [spelling]} for spelling in dict.fromkeys((field.alias, name))]
                result.setdefault("allOf", []).append({"anyOf": spellings})
        return result


def job_schema() -> Json:
    result = schema.GoogleJob.model_json_schema(
        schema_generator=Generator, ref_template="#/definitions/{model}"
    )
    result["properties"]["$schema"] = {"type": "string"}
    result["definitions"] = result.pop("$defs")  # draft 7 is what every editor knows
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | result | {"title": "A batch-tui job file"}


if __name__ == "__main__":
    print(json.dumps(job_schema(), indent=1))

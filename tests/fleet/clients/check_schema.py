"""Prints a JSON list with the first error of each YAML file under a schema, or null."""

import json
import sys

import jsonschema
import yaml

with open(sys.argv[1], encoding="utf-8") as file:
    job = json.load(file)
kind = jsonschema.validators.validator_for(job["schema"], default=None)
kind.check_schema(job["schema"])
validator = kind(job["schema"])
# As in an editor, a key such as 502 is text.
documents = [json.loads(json.dumps(yaml.safe_load(text))) for text in job["files"]]
errors = [next(validator.iter_errors(document), None) for document in documents]
print(json.dumps([error and f"{error.json_path}: {error.message}" for error in errors]))

"""Generated requests, valid and not. For a longer run, set ENGINE_EXT_TEST_EXAMPLES."""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from engine_ext.web import Accounts, create_app
from tests.web.populated import MARKUP, populate

EXAMPLES = int(os.environ.get("ENGINE_EXT_TEST_EXAMPLES", "3"))
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


def test_no_request_is_a_server_error_and_answers_fit_the_description(engine):
    app, accounts = create_app(engine, worker=False), Accounts(engine)
    app.config["PROPAGATE_EXCEPTIONS"] = True
    existing = populate(engine, accounts)
    valid = existing | {"version": "A", "to": MARKUP, "versions": ["A", MARKUP], "ppi": "time"}
    accounts.users.add("fuzzer", "administrator")
    headers = {"Authorization": f"Bearer {accounts.tokens.create('fuzzer', 't').secret}"}
    schema = schemathesis.openapi.from_wsgi("/api/openapi.json", app)
    schema.config.generation.update(with_security_parameters=False)
    schema.validate()
    operations = [result.ok() for result in schema.get_all_operations()]
    statuses = set()

    def fuzz(operation, mode):
        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=HealthCheck)
        @given(operation.as_strategy(generation_mode=mode), st.integers(0, 4))
        def send(case, roll):
            # Random ids would end nearly every call at 404. Token 2 is the caller's own.
            if roll < 4 or "token_id" in case.path_parameters:
                case.path_parameters = {
                    name: existing.get(name, 1) for name in case.path_parameters or {}
                }
            for fields in (case.query, case.body):
                if roll % 2 and isinstance(fields, dict):
                    fields.update({name: valid[name] for name in fields.keys() & valid.keys()})
            statuses.add(case.call_and_validate(headers=headers, checks=CHECKS).status_code)

        send()

    ends_things = ("delete_", "erase_", "remove_", "cancel_", "suspend_", "stop_", "activate_")
    operations.sort(key=lambda o: o.definition.raw["operationId"].startswith(ends_things))
    for operation in operations:
        fuzz(operation, GenerationMode.POSITIVE)
        if operation.body or operation.query:
            fuzz(operation, GenerationMode.NEGATIVE)
    for training in engine.models.trainings("p"):
        if training.status == "queued":
            engine.models.cancel_training(training.id)
    engine.run_due()
    assert statuses >= {200, 201, 204, 404, 409, 422}
    assert 401 not in statuses

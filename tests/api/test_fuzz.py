"""Schemathesis makes requests, valid and not, from the API's own description."""

import schemathesis
from helpers.serving import direct_session, served
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


def test_no_server_error_and_no_write_without_the_token(tmp_path, long):
    with served(tmp_path, mode="approve") as api, direct_session() as session:
        api.offer(("r0", "r2"))
        schema = schemathesis.openapi.from_dict(api.get("/openapi.json"))
        operations = [found.ok() for found in schema.get_all_operations()]
        assert len(operations) > 25
        for operation in operations:
            fuzz(api, session, operation, examples=60 if long else 6)


def fuzz(api, session, operation, examples):
    takes_input = operation.body or operation.query or operation.path_parameters
    modes = list(GenerationMode) if takes_input else [GenerationMode.POSITIVE]
    cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes)
    options = {"base_url": api.url, "session": session, "timeout": 240}

    @settings(max_examples=examples if takes_input else 1, suppress_health_check=list(HealthCheck))
    @given(cases)
    def attempt(case):
        case.headers.pop("Authorization", None)
        if operation.path == "/v1/events":  # or the stream would go on for an hour
            case.query = {"seconds": 0}
        if case.method != "GET":
            assert case.call(**options).status_code == 401
        headers = {"Authorization": f"Bearer {api.token}"}
        case.call_and_validate(headers=headers, checks=CHECKS, **options)

    attempt()

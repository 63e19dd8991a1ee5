"""Bedrock, Vertex and Azure, with credentials from each place where their own SDKs look."""

import base64
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
import sdk_types
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStream
from botocore.exceptions import EventStreamError
from botocore.parsers import EventStreamJSONParser
from botocore.session import Session
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from replies import bedrock, chat, claude, frame, gemini, gpt, gpt_message, sse, text

HELLO = claude(text("Hello."))
KEYS = {"AWS_ACCESS_KEY_ID": "AKIDTEST", "AWS_SECRET_ACCESS_KEY": "secret/of+the=test"}
REGION = {"AWS_REGION": "eu-west-1"}
CLAUDE = "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0"


def answer(values):
    assert "__error__" not in values, values
    return values["messages"][-1]["content"]


def assert_signed(rig, seen, credentials, region="eu-west-1"):
    """botocore signs the same request at the same time, and must come to the same signature."""
    signed = seen.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    assert {"host", "x-amz-date"} <= set(signed)
    # Without our digest of the body, so that botocore takes its own.
    request = AWSRequest("POST", rig.url + seen.path, {name: seen.headers[name] for name in signed}, seen.body)
    request.context["timestamp"] = seen.headers["x-amz-date"]
    signer = SigV4Auth(credentials, "bedrock", region)
    assert seen.headers["x-amz-content-sha256"] == signer.payload(AWSRequest("POST", rig.url, data=seen.body))
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert seen.headers["authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={signer.scope(request)},")
    assert seen.headers["authorization"].endswith(f"Signature={signature}")
    assert seen.headers.get("x-amz-security-token") == credentials.token


def read_by_botocore(stream):
    class Response:
        def stream(self):
            yield stream

    shape = Session().get_service_model("bedrock-runtime").shape_for("ResponseStream")
    events = EventStream(Response(), shape, EventStreamJSONParser(), "InvokeModelWithResponseStream")
    return [json.loads(event["chunk"]["bytes"]) for event in events]


@pytest.mark.parametrize(
    ("model", "in_path"),
    [
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        (
            "arn:aws:bedrock:eu-west-1:111122223333:application-inference-profile/a1",
            "arn:aws:bedrock:eu-west-1:111122223333:application-inference-profile%2Fa1",
        ),
    ],
    ids=["id", "arn"],
)
def test_bedrock_gets_botocores_signature_and_its_frames_are_read(rig, model, in_path):
    rig.start(f"bedrock:{model}", env=KEYS | REGION | {"AWS_SESSION_TOKEN": "session-token"})
    assert read_by_botocore(bedrock(HELLO)) == HELLO
    assert answer(rig.run("Héllo?", bedrock(HELLO))) == "Hello."
    [seen] = rig.requests
    assert seen.path == f"/model-server/model/{in_path}/invoke-with-response-stream"
    assert_signed(rig, seen, Credentials(*KEYS.values(), "session-token"))
    body = seen.json()
    assert body.pop("anthropic_version") == "bedrock-2023-05-31" and not {"model", "stream"} & body.keys()
    assert sdk_types.of_anthropic(body | {"model": model, "stream": True}) == []


def test_an_exception_or_a_damaged_frame_is_an_error_and_may_be_sent_again(rig):
    rig.start(CLAUDE, env=KEYS | REGION, provider={"max_retries": 1})

    def exception(kind):
        return bedrock(HELLO[:3]) + frame({"message": "No."}, exception_type=kind, message_type="exception")

    with pytest.raises(EventStreamError, match="throttlingException"):
        read_by_botocore(exception("throttlingException"))
    damaged = bedrock(HELLO).replace(b"abc", b"abd", 1)
    for passing in (exception("throttlingException"), damaged, bedrock(HELLO)[:-9]):
        assert answer(rig.run("Hello?", passing, bedrock(HELLO))) == "Hello."
    refused = rig.run("Hello?", exception("validationException"), bedrock(HELLO))
    assert refused["__error__"]["message"].endswith("failed during its reply: No.")


def test_a_profile_gives_keys_and_a_region(rig):
    rig.write(".aws/config", "[profile work]\nregion = ap-south-1\n")
    rig.write(".aws/credentials", "[work]\naws_access_key_id = AKIDWORK\naws_secret_access_key = of-work\n")
    rig.start(CLAUDE, env={"AWS_PROFILE": "work"})
    assert answer(rig.run("Hello?", bedrock(HELLO))) == "Hello."
    assert_signed(rig, rig.requests[0], Credentials("AKIDWORK", "of-work"), "ap-south-1")


def test_a_bedrock_api_key_goes_as_a_bearer_token(rig):
    rig.start(CLAUDE, env=REGION | {"AWS_BEARER_TOKEN_BEDROCK": "bedrock-key"})
    rig.run("Hello?", bedrock(HELLO))
    assert (rig.requests[0].headers["authorization"], rig.lookups) == ("Bearer bedrock-key", [])


def issuer(shape):
    """Gives credentials numbered from 1. The first are about to expire, and the rest last an hour."""
    issued = []

    def issue(seen):
        issued.append(seen)
        return 200, shape(len(issued), 60 if len(issued) == 1 else 3600)

    return issue


@pytest.mark.parametrize("source", ["container", "instance"])
def test_a_roles_credentials_are_renewed_before_they_expire_and_never_shown(rig, source):
    def role(number, seconds):
        until = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {"AccessKeyId": f"ASIA{number}", "SecretAccessKey": f"secret-{number}", "Token": f"role-token-{number}"}
        return keys | {"Code": "Success", "Expiration": until}

    roles = "/latest/meta-data/iam/security-credentials/"
    rig.services = {
        "/latest/api/token": lambda _: (200, "imds-session"),
        roles: lambda _: (200, "agents"),
        "/container" if source == "container" else roles + "agents": issuer(role),
    }
    container = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{rig.url}/container"}
    rig.start(CLAUDE, env=REGION | (container if source == "container" else {}))
    for number in (1, 2, 2):
        assert answer(rig.run("Hello?", bedrock(HELLO))) == "Hello."
        assert_signed(rig, rig.requests[-1], Credentials(f"ASIA{number}", f"secret-{number}", f"role-token-{number}"))
    refused = rig.run("Hello?", (403, {"message": "It should have been x-amz-security-token:role-token-2"}))
    assert refused["__error__"]["message"].endswith("x-amz-security-token:***")
    assert "role-token" not in rig.log.read_text()


def oauth(number, seconds):
    return {"access_token": f"access-token-{number}", "expires_in": seconds, "token_type": "Bearer"}


def assert_renewed_once(rig, reply):
    for _ in range(3):
        assert answer(rig.run("Hello?", reply)) == "Hello."
    assert [seen.headers["authorization"] for seen in rig.requests] == [f"Bearer access-token-{n}" for n in (1, 2, 2)]


def form(seen):
    return {name: value for name, [value] in parse_qs(seen.body.decode() or urlsplit(seen.path).query).items()}


PROJECT = {"GOOGLE_CLOUD_PROJECT": "shop", "GOOGLE_CLOUD_LOCATION": "europe-west1"}
MODELS = "/model-server/projects/shop/locations/europe-west1/publishers"


def test_claude_on_vertex_with_a_service_accounts_key(rig):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"type": "service_account", "client_email": "agents@example.com", "private_key": pem.decode()}
    file = rig.write("key.json", json.dumps(account | {"token_uri": f"{rig.url}/token"}))
    rig.services = {"/token": issuer(oauth)}
    rig.start("vertex:claude-haiku-4-5@20251001", env=PROJECT | {"GOOGLE_APPLICATION_CREDENTIALS": str(file)})
    assert_renewed_once(rig, sse(HELLO))

    signed, _, signature = form(rig.lookups[0])["assertion"].rpartition(".")
    key.public_key().verify(
        base64.urlsafe_b64decode(signature + "=="), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
    )
    claims = json.loads(base64.urlsafe_b64decode(signed.partition(".")[2] + "=="))
    assert (claims["iss"], claims["scope"]) == ("agents@example.com", "https://www.googleapis.com/auth/cloud-platform")
    assert rig.requests[0].path == f"{MODELS}/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict"
    body = rig.requests[0].json()
    assert body.pop("anthropic_version") == "vertex-2023-10-16" and "model" not in body
    assert sdk_types.of_anthropic(body | {"model": "claude"}) == []


@pytest.mark.parametrize("source", ["gcloud", "metadata"])
def test_gemini_on_vertex_as_a_user_or_as_the_machine(rig, source):
    if source == "gcloud":
        user = {"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r"}
        rig.write(
            ".config/gcloud/application_default_credentials.json", json.dumps(user | {"token_uri": f"{rig.url}/token"})
        )
    rig.services = {
        "/token" if source == "gcloud" else "/computeMetadata/v1/instance/service-accounts/default/token": issuer(oauth)
    }
    rig.start("vertex:gemini-3.8-flash", env=PROJECT)
    assert_renewed_once(rig, gemini({"text": "Hello."}))
    assert rig.requests[0].path == f"{MODELS}/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"


def test_a_broken_google_file_is_named_and_the_machines_identity_is_not_used(rig):
    rig.start(
        "vertex:gemini-3.8-flash", env=PROJECT | {"GOOGLE_APPLICATION_CREDENTIALS": str(rig.write("key.json", "{"))}
    )
    assert "key.json is not JSON" in rig.run("Hello?")["__error__"]["message"]
    assert rig.lookups == []


RESOURCE = "https://cognitiveservices.azure.com"
APPLICATION = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "app"}


@pytest.mark.parametrize(
    ("env", "route", "sent"),
    [
        (
            APPLICATION | {"AZURE_CLIENT_SECRET": "s&=1"},
            "/tenant/oauth2/v2.0/token",
            {"client_id": "app", "client_secret": "s&=1", "scope": f"{RESOURCE}/.default"},
        ),
        (
            APPLICATION | {"AZURE_FEDERATED_TOKEN_FILE": "federated"},
            "/tenant/oauth2/v2.0/token",
            {"client_assertion": "of-kubernetes", "grant_type": "client_credentials"},
        ),
        ({"IDENTITY_ENDPOINT": "{url}/identity", "IDENTITY_HEADER": "h"}, "/identity", {"resource": RESOURCE}),
        ({"AZURE_CLIENT_ID": "app"}, "/metadata/identity/oauth2/token", {"resource": RESOURCE, "client_id": "app"}),
    ],
    ids=["secret", "workload", "app_service", "machine"],
)
def test_azure_without_a_key_uses_entra(rig, env, route, sent):
    rig.write("federated", "of-kubernetes\n")
    rig.services = {route: issuer(lambda number, seconds: oauth(number, str(seconds)))}
    env = {name: value.format(url=rig.url) for name, value in env.items()}
    rig.start("azure_openai:gpt-5.6", provider=False, env=env | {"AZURE_OPENAI_ENDPOINT": rig.url})
    assert_renewed_once(rig, gpt(gpt_message("Hello.")))
    assert (rig.requests[0].path, form(rig.lookups[0]).items() >= sent.items()) == ("/openai/v1/responses", True)


def test_azure_falls_back_on_the_signed_in_cli(rig):
    rig.write("bin/az", """#!/bin/sh\necho '{"accessToken": "of-the-cli", "expires_on": 4102444800}'""").chmod(0o755)
    rig.start("azure_openai:my-deployment", provider={"cloud": "azure"}, env={"AZURE_OPENAI_API_KEY": "passed-over"})
    assert answer(rig.run("Hello?", chat({"content": "Hello."}))) == "Hello."
    assert (rig.requests[0].headers["authorization"], rig.requests[0].headers.get("api-key")) == (
        "Bearer of-the-cli",
        None,
    )


@pytest.mark.parametrize(
    ("model", "provider", "remedy"),
    [
        (CLAUDE, {"region": "eu-west-1"}, "AWS_PROFILE"),
        ("vertex:gemini-3.8-flash", {"project": "shop"}, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("azure_openai:gpt-5.6", {"cloud": "azure"}, "az login"),
    ],
    ids=["aws", "google", "azure"],
)
def test_without_credentials_nothing_is_sent_and_the_error_says_what_to_set(rig, model, provider, remedy):
    rig.start(model, provider=provider)
    assert remedy in rig.run("Hello?")["__error__"]["message"]
    assert rig.requests == []

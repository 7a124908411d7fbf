import asyncio
import datetime

import pytest
from asyncua import Client, ua
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.links.addresses import parse_url
from gateway.links.opcua.security import PREFIX, security_for
from gateway.links.registry import connect, connect_read_only, listen
from plc_programs.errors import ProgramError
from plc_programs.tags import Tag, TagMap
from tests.gateway.recorders import OpcUaRecorder
from twin.errors import InputError, RunError

LEVELS = [f"tank{number}" for number in range(50)]
NODES = {
    **dict.fromkeys(LEVELS, (0.0, "Float")),
    "small": (0, "SByte"),
    "word": (0x00F0, "Int16"),
    "locked": (1, "UInt16"),
    "text": ("high", "String"),
    "flaky": (0, "UInt16"),
}
TAGS = TagMap(
    namespace="urn:maker:plc",
    tags={
        **{name: Tag(node=f"s={name}") for name in NODES},
        "word": Tag(node="s=word", bit=15),
        "absent": Tag(node="s=absent"),
        "elsewhere": Tag(node="nsu=urn:nobody;s=small"),
    },
)
PASSWORD = "correct horse"


@pytest.fixture(scope="module")
def plc():
    with OpcUaRecorder(NODES, "urn:maker:plc", read_only=["locked"]) as recorder:
        yield recorder


@pytest.fixture
def link(plc):
    with connect(plc.url, TAGS) as client:
        yield client


def test_fifty_tanks_cost_no_more_requests_than_one(plc, link):
    costs = []
    for number, names in enumerate((LEVELS[:1], LEVELS)):
        link.exchange({**dict.fromkeys(names, number + 0.25), "small": 1}, names)
        plc.requests.clear()
        readings = link.exchange({**dict.fromkeys(names, 1.5), "small": 2}, names)
        assert {reading.value for reading in readings.values()} == {1.5}
        assert plc.writes[-1] == ("write", ["small"])
        costs.append(len(plc.requests))
    assert costs == [3, 3]


def test_a_servers_limit_on_nodes_in_a_request_is_kept(plc):
    plc.limit_reads(20)
    with connect_read_only(plc.url, TAGS) as reader:
        plc.requests.clear()
        readings = reader.read(LEVELS)
    plc.limit_reads(0)
    assert all(reading.good for reading in readings.values())
    assert [len(nodes) for _, nodes in plc.requests] == [20, 20, 10]


@pytest.mark.parametrize("status", ["BadSensorFailure", "UncertainLastUsableValue"])
def test_a_status_that_is_not_good_is_a_bad_reading(plc, link, status):
    plc.set("flaky", 5, status)
    flaky, locked = link.read(["flaky", "locked"]).values()
    assert not flaky.good and status in flaky.fault and locked.good


def test_nodes_that_are_missing_or_no_numbers_are_bad_and_unwritable(link):
    for name, cause in {
        "absent": "BadNodeIdUnknown",
        "elsewhere": "BadNodeIdUnknown",
        "text": "number",
    }.items():
        assert cause in link.read([name])[name].fault
        with pytest.raises(RunError, match=f"{name} cannot be written.*{cause}"):
            link.write({name: 1})


def test_a_value_must_fit_the_nodes_own_type(plc, link):
    link.write({"small": -128, "word": 1})
    assert (plc.get("small"), plc.get("word")) == (-128, 0x80F0 - 0x10000)
    with pytest.raises(ProgramError, match=r"128 does not fit node .* SByte"):
        link.write({"small": 128})


def test_a_refused_write_names_the_status(link):
    with pytest.raises(RunError, match=r"refused the write of locked.*Bad"):
        link.write({"locked": 2})


def test_a_write_that_is_accepted_but_ignored_is_reported(plc, monkeypatch):
    monkeypatch.setattr(plc, "ignore_writes", True)
    with connect(plc.url, TAGS, timeout_s=0.5) as link, pytest.raises(RunError, match="kept the old value"):
        link.write({"small": 99})


def test_an_independent_master_subscribes_reads_and_writes():
    tags = TagMap(tags={"level": Tag(at="%IW0", scale=0.001, unit="m"), "run": Tag(at="00001")})

    async def poll(served):
        changes = asyncio.Queue()

        class Handler:
            def datachange_notification(self, node, value, data):
                changes.put_nowait(value)

        async with Client(served.url) as client:
            level, run = client.get_node("ns=2;s=%IW0"), client.get_node("ns=2;s=run")
            with pytest.raises(ua.uaerrors.BadWaitingForInitialData):
                await level.read_value()
            served.write({"level": 1})
            await (await client.create_subscription(10, Handler())).subscribe_data_change(level)
            assert await asyncio.wait_for(changes.get(), 10) == 1000
            served.write({"level": 2})
            assert await asyncio.wait_for(changes.get(), 10) == 2000
            with pytest.raises(ua.uaerrors.BadTypeMismatch):
                await run.write_value("yes")
            await run.write_value(True)

    with listen("opc.tcp://127.0.0.1:0", tags) as served:
        asyncio.run(poll(served))
        assert served.read(["run"])["run"][:2] == (1, True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    now = datetime.datetime.now(datetime.UTC)
    for name, days in {"server": 9, "client": 9, "stranger": 9, "expired": -1}.items():
        key = rsa.generate_private_key(65537, 2048)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        start, end = now - datetime.timedelta(2), now + datetime.timedelta(days)
        certificate = (
            x509.CertificateBuilder(
                subject, subject, key.public_key(), x509.random_serial_number(), start, end
            )
            .add_extension(
                x509.SubjectAlternativeName([x509.UniformResourceIdentifier(f"urn:{name}")]), False
            )
            .sign(key, hashes.SHA256())
        )
        (folder / f"{name}.der").write_bytes(certificate.public_bytes(serialization.Encoding.DER))
        plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (folder / f"{name}.key").write_bytes(key.private_bytes(*plain))
    (folder / "trusted").mkdir()
    for name in ("client.der", "expired.der"):
        (folder / "trusted" / name).write_bytes((folder / name).read_bytes())
    return folder


def become(patch, keys, name, trusted="server.der", password=PASSWORD):
    files = {"CERTIFICATE": f"{name}.der", "KEY": f"{name}.key", "TRUSTED": trusted} if name else {}
    for setting, file in files.items():
        patch.setenv(PREFIX + setting, str(keys / file))
    if password:
        patch.setenv(PREFIX + "USER", "engineer")
        patch.setenv(PREFIX + "PASSWORD", password)


@pytest.fixture(scope="module")
def secured(keys):
    with pytest.MonkeyPatch.context() as patch:
        become(patch, keys, "server", trusted="trusted")
        served = listen("opc.tcp://127.0.0.1:0", TAGS)
    with served:
        yield served


def test_a_trusted_client_with_the_login_gets_in(secured, keys, monkeypatch):
    become(monkeypatch, keys, "client")
    with connect(secured.url, TAGS, timeout_s=10) as client:
        client.write({"small": 3})
    assert secured.read(["small"])["small"].value == 3


@pytest.mark.parametrize(
    ("identity", "cause"),
    [
        ({"name": "stranger"}, "BadUserAccessDenied"),
        ({"name": "expired"}, "BadUserAccessDenied"),
        ({"name": "client", "password": "wrong horse"}, "BadUserAccessDenied"),
        ({"name": "client", "password": ""}, "OPCUA_PASSWORD"),
        ({"name": "client", "trusted": "stranger.der"}, "not among those in PUMPTWIN_OPCUA_TRUSTED"),
        ({"name": ""}, "demands encryption"),
    ],
)
def test_anyone_else_is_refused_without_a_word_of_the_password(
    secured, keys, monkeypatch, caplog, identity, cause
):
    become(monkeypatch, keys, **identity)
    with pytest.raises(RunError, match=cause) as error:
        connect(secured.url, TAGS, timeout_s=10)
    assert "horse" not in f"{error.value} {caplog.text} {security_for(parse_url(secured.url))}"


def test_a_client_with_a_certificate_never_falls_back_to_plain_text(plc, keys, monkeypatch):
    become(monkeypatch, keys, "client")
    with connect_read_only(plc.url, TAGS) as reader:
        assert "no signed and encrypted endpoint" in reader.read(["small"])["small"].fault


def test_a_server_that_only_signs_needs_leave_in_the_url(keys, monkeypatch):
    become(monkeypatch, keys, "server", trusted="trusted")
    monkeypatch.setattr("gateway.links.opcua.server._ENCRYPTED", [ua.SecurityPolicyType.Basic256Sha256_Sign])
    with listen("opc.tcp://127.0.0.1:0", TAGS, {"small": 3}) as server:
        become(monkeypatch, keys, "client")
        with pytest.raises(RunError, match=r"add \?security=sign"):
            connect(server.url, TAGS, timeout_s=10)
        with connect(f"{server.url}?security=sign&timeout=10", TAGS) as client:
            assert client.read(["small"])["small"].value == 3


@pytest.mark.parametrize("host", ["0.0.0.0", "192.0.2.1", "plc.example"])
def test_off_loopback_needs_certificates(host):
    with pytest.raises(InputError, match="needs encryption and a trusted certificate"):
        security_for(parse_url(f"opc.tcp://{host}:4840"))


@pytest.mark.parametrize("open_link", [connect, connect_read_only, listen])
def test_each_role_checks_its_settings_first(plc, keys, monkeypatch, open_link):
    become(monkeypatch, keys, "client")
    monkeypatch.setenv(PREFIX + "KEY", str(keys / "server.key"))
    with pytest.raises(InputError, match="is not the key of"):
        open_link(plc.url, TAGS)

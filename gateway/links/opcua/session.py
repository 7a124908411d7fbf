"""A client's session with an OPC UA server, opened when it is needed and dropped at any doubt."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import asyncua
from asyncua import ua
from asyncua.crypto import security_policies, uacrypto

from gateway.links.addresses import Address
from gateway.links.link import LinkError, Reader
from gateway.links.opcua.loop import BackgroundLoop, Result
from gateway.links.opcua.security import PREFIX, security_for
from plc_programs.tags import MAX_TAGS, NAMESPACE

_POLICIES = {  # the strongest first
    policy.URI: policy
    for policy in (
        security_policies.SecurityPolicyAes256Sha256RsaPss,
        security_policies.SecurityPolicyAes128Sha256RsaOaep,
        security_policies.SecurityPolicyBasic256Sha256,
    )
}
_ABOUT = (
    ua.ObjectIds.Server_NamespaceArray,
    ua.ObjectIds.Server_ServerStatus_BuildInfo_ProductUri,
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
)
_KEEP_ALIVE_S = 5.0
_SESSION_LIFE = 3  # keep-alives. PLCs hold few sessions, so that of a run that died must expire soon.
_LOGIN_REMEDY = f"Check {PREFIX}USER and {PREFIX}PASSWORD, and that the server trusts our certificate."

Place = tuple[Any, int | None]  # a NodeId, and an index if one element of its array is meant


def _range(index: int | None) -> str | None:
    return None if index is None else str(index)


class Session:
    """Call `open` before each `read` or `write`. It counts its requests and interruptions on `link`."""

    def __init__(self, address: Address, timeout_s: float, link: Reader) -> None:
        self._address = address
        self._security = security_for(address)
        self._timeout_s = timeout_s
        self._link = link
        self._loop = BackgroundLoop()
        self._client: Any = None
        self._folder = TemporaryDirectory(prefix="pumptwin-")  # for the session's token
        self.namespaces: list[str] = []
        # Our own servers serve a request between two scans. The standard promises no such thing.
        self.atomic = False
        self._most_reads = self._most_writes = MAX_TAGS  # nodes in one request

    def open(self) -> bool:
        """True if that took a new session."""
        if self._client:
            return False
        keep_alive_s = max(self._timeout_s, _KEEP_ALIVE_S)
        self._client = asyncua.Client(
            self._address.endpoint, self._timeout_s, watchdog_intervall=keep_alive_s
        )
        self._client.session_timeout = round(_SESSION_LIFE * keep_alive_s * 1000)
        # A lost session is taken up again, since it may hold the server's only place. Our own servers have
        # places to spare, and tell a late write by its session.
        if not self.atomic:
            self._client.session_state_path = Path(self._folder.name, "session.json")
        self._run(self._connect(self._client), 3 * self._timeout_s, "Cannot reach")
        return True

    def read(self, places: Sequence[Place], attribute: int = ua.AttributeIds.Value) -> list[Any]:
        """The DataValue of each."""
        wanted = [ua.ReadValueId(node, attribute, _range(index)) for node, index in places]
        times = ua.TimestampsToReturn.Neither if self.atomic else ua.TimestampsToReturn.Source
        return self._ask(
            lambda part: self._client.uaclient.read(ua.ReadParameters(0, times, part)),
            wanted,
            self._most_reads,
        )

    def write(self, variants: Mapping[Place, Any]) -> list[Any]:
        """The StatusCode of each node. Many PLCs refuse a write that carries a status or a time."""
        given = [
            ua.WriteValue(node, ua.AttributeIds.Value, _range(index), ua.DataValue(variant, None))
            for (node, index), variant in variants.items()
        ]
        return self._ask(
            lambda part: self._client.uaclient.write(ua.WriteParameters(part)), given, self._most_writes
        )

    def _ask(
        self, send: Callable[[list[Any]], Awaitable[list[Any]]], items: list[Any], most: int
    ) -> list[Any]:
        async def checked(part: list[Any]) -> list[Any]:
            results = await send(part)
            if len(results or ()) != len(part):
                raise ConnectionError("its reply does not fit the request")
            return results

        results = []
        for first in range(0, len(items), most):
            self._link.requests += 1
            results += self._run(checked(items[first : first + most]), self._timeout_s, "No answer from")
        return results

    def close(self) -> None:
        if not self._loop.closed:
            if self._client:
                with suppress(LinkError):
                    self._run(self._client.disconnect(), self._timeout_s, "")
            self._loop.close()
            self._folder.cleanup()

    def _run(self, work: Coroutine[Any, Any, Result], timeout_s: float, failure: str) -> Result:
        try:
            return self._loop.run(work, timeout_s)
        except Exception as error:  # asyncua raises plain Exception too.
            self._loop.run(self._hang_up(), None)
            self._loop.cancel_tasks()
            self._link.interruptions += 1
            raise LinkError(f"{failure} the PLC at {self._address}: {_cause(error)}") from None

    async def _hang_up(self) -> None:
        client, self._client = self._client, None
        client.uaclient.request_disconnect()
        client.disconnect_socket()

    async def _connect(self, client: Any) -> None:
        client.name = client.description = "pumptwin"
        client.application_uri = self._security.application_uri
        if self._security.certificate:
            client.security_policy = self._choose_policy(await client.connect_and_get_server_endpoints())
            client.uaclient.set_security(client.security_policy)
        if self._security.user:
            client.set_user(self._security.user)
            client.set_password(self._security.password)
        await client.connect()
        namespaces, product, *limits = await client.read_values([client.get_node(node) for node in _ABOUT])
        self.namespaces, self.atomic = list(namespaces), product == NAMESPACE
        self._most_reads, self._most_writes = (
            MAX_TAGS if self.atomic else limit or MAX_TAGS for limit in limits
        )

    def _choose_policy(self, endpoints: Sequence[Any]) -> Any:
        signs = self._address.security == "sign"
        mode = ua.MessageSecurityMode.Sign if signs else ua.MessageSecurityMode.SignAndEncrypt
        offered = {
            end.SecurityPolicyUri: end.ServerCertificate for end in endpoints if end.SecurityMode == mode
        }
        uri = next((uri for uri in _POLICIES if uri in offered), None)
        if uri is None:
            only_signs = not signs and any(
                end.SecurityMode == ua.MessageSecurityMode.Sign for end in endpoints
            )
            raise ConnectionError(
                f"it offers no signed{'' if signs else ' and encrypted'} endpoint with a current security policy"
                + ". To go without encryption, add ?security=sign to the URL" * only_signs
            )
        if not self._security.trusts(offered[uri]):
            raise ConnectionError(f"its certificate has expired, or is not among those in {PREFIX}TRUSTED")
        theirs = uacrypto.x509_from_der(offered[uri])
        return _POLICIES[uri](theirs, self._security.certificate, self._security.key, mode)


def _cause(error: BaseException) -> str:
    if isinstance(error, ua.UaStatusCodeError):
        name = ua.StatusCode(error.code).name
        refused = any(word in name for word in ("User", "Identity", "Certificate", "Security"))
        if "TooManySessions" in name or "MaxConnections" in name:
            return f"it answered {name}. Close another client, or wait for a lost one to expire."
        return f"it answered {name}. {_LOGIN_REMEDY if refused else ''}".strip()
    if isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError):
        return "timed out. If it is slow, add a timeout to the URL, as in ?timeout=5s."
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused."
    if "No matching endpoints" in str(error):
        return f"it demands encryption. Set {PREFIX}CERTIFICATE, {PREFIX}KEY and {PREFIX}TRUSTED."
    return (
        f"{getattr(error, 'strerror', None) or str(error) or 'the connection was lost'}".removesuffix(".")
        + "."
    )

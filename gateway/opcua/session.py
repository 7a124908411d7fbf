"""A client's session with an OPC UA server, opened when it is needed and dropped at any doubt."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import asyncua
from asyncua import ua
from asyncua.crypto import security_policies, uacrypto

from gateway.addresses import Address
from gateway.link import LinkError
from gateway.opcua.loop import BackgroundLoop, Result
from gateway.opcua.security import PREFIX, security_for
from plc_programs.tags import NAMESPACE

_POLICIES = {  # the strongest first
    policy.URI: policy
    for policy in (
        security_policies.SecurityPolicyAes256Sha256RsaPss,
        security_policies.SecurityPolicyAes128Sha256RsaOaep,
        security_policies.SecurityPolicyBasic256Sha256,
    )
}
_SESSION_TIMEOUT_MS = 30_000  # PLCs hold few sessions, so one that we lose must expire soon.
_LOGIN_REMEDY = f"Check {PREFIX}USER and {PREFIX}PASSWORD, and that the server trusts our certificate."


class Session:
    def __init__(self, address: Address, timeout_s: float, on_loss: Callable[[], None]) -> None:
        self._address = address
        self._security = security_for(address)
        self._timeout_s = timeout_s
        self._on_loss = on_loss
        self._loop = BackgroundLoop()
        self._client: Any = None
        self.namespaces: list[str] = []
        # Our own servers serve a request between two scans. The standard promises no such thing.
        self.atomic = False

    def open(self) -> None:
        if self._client is None:
            self._client = asyncua.Client(
                str(self._address), self._timeout_s, watchdog_intervall=max(self._timeout_s, 5)
            )
            self._run(self._connect(self._client), 3 * self._timeout_s, "Cannot reach")

    def ask(
        self, request: Callable[[Any], Coroutine[Any, Any, Sequence[Result]]], count: int
    ) -> Sequence[Result]:
        """The `count` results of a request on asyncua's low-level client."""

        async def checked() -> Sequence[Result]:
            results = await request(self._client.uaclient)
            if len(results or ()) != count:
                raise ConnectionError("its reply does not fit the request")
            return results

        self.open()
        return self._run(checked(), self._timeout_s, "No answer from")

    def close(self) -> None:
        if not self._loop.closed:
            if self._client:
                with suppress(LinkError):
                    self._run(self._client.disconnect(), self._timeout_s, "")
            self._loop.close()

    def _run(self, work: Coroutine[Any, Any, Result], timeout_s: float, failure: str) -> Result:
        try:
            return self._loop.run(work, timeout_s)
        except Exception as error:  # asyncua raises plain Exception too.
            self._loop.run(self._hang_up(), None)
            self._loop.cancel_tasks()
            self._on_loss()
            raise LinkError(f"{failure} the PLC at {self._address}: {_cause(error)}") from None

    async def _hang_up(self) -> None:
        client, self._client = self._client, None
        client.uaclient.request_disconnect()
        client.disconnect_socket()

    async def _connect(self, client: Any) -> None:
        client.name = client.description = "pumptwin"
        client.application_uri = self._security.application_uri
        client.session_timeout = _SESSION_TIMEOUT_MS
        if self._security.certificate:
            client.security_policy = self._choose_policy(await client.connect_and_get_server_endpoints())
            client.uaclient.set_security(client.security_policy)
        if self._security.user:
            client.set_user(self._security.user)
            client.set_password(self._security.password)
        await client.connect()
        about = (ua.ObjectIds.Server_NamespaceArray, ua.ObjectIds.Server_ServerStatus_BuildInfo_ProductUri)
        namespaces, product = await client.read_values([client.get_node(number) for number in about])
        self.namespaces, self.atomic = list(namespaces), product == NAMESPACE

    def _choose_policy(self, endpoints: Sequence[Any]) -> Any:
        mode = ua.MessageSecurityMode.SignAndEncrypt
        offered = {
            end.SecurityPolicyUri: end.ServerCertificate for end in endpoints if end.SecurityMode == mode
        }
        uri = next((uri for uri in _POLICIES if uri in offered), None)
        if uri is None:
            raise ConnectionError("it offers no signed and encrypted endpoint with a current security policy")
        if not self._security.trusts(offered[uri]):
            raise ConnectionError(f"its certificate has expired, or is not among those in {PREFIX}TRUSTED")
        theirs = uacrypto.x509_from_der(offered[uri])
        return _POLICIES[uri](theirs, self._security.certificate, self._security.key, mode)


def _cause(error: BaseException) -> str:
    if isinstance(error, ua.UaStatusCodeError):
        name = ua.StatusCode(error.code).name
        refused = any(word in name for word in ("User", "Identity", "Certificate", "Security"))
        return f"it answered {name}. {_LOGIN_REMEDY if refused else ''}".strip()
    if isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError):
        return "timed out."
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused."
    if "No matching endpoints" in str(error):
        return f"it demands encryption. Set {PREFIX}CERTIFICATE, {PREFIX}KEY and {PREFIX}TRUSTED."
    return (
        f"{getattr(error, 'strerror', None) or str(error) or 'the connection was lost'}".removesuffix(".")
        + "."
    )

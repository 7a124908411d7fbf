"""An OPC UA server for numbers that live elsewhere: in the twin, or in a running program."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

import asyncua
from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.address_space import AttributeService

from gateway.links.addresses import Address, cannot_listen
from gateway.links.link import Peer
from gateway.links.opcua.loop import BackgroundLoop
from gateway.links.opcua.security import Security, security_for
from gateway.links.opcua.values import VARIANT_TYPES, node_id
from plc_programs.errors import ProgramError
from plc_programs.tags import NAMESPACE, Node

MAX_NAMESPACE_INDEX = 100
MAX_MESSAGE_BYTES = 4_000_000
_GREETING_S = 5.0  # A connection that opens no session by then gives up its place.
_SAMPLE_S = 0.02  # for subscriptions
_ENCRYPTED = [
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
]


class Exposed(NamedTuple):
    node: Node
    name: str  # to browse by
    code: str  # its type, as the struct module names it
    writable: bool = True


class Values(Protocol):
    """What a server serves. Each request holds `lock`, which must be re-entrant, from start to end."""

    @property
    def lock(self) -> AbstractContextManager[Any]: ...

    def admit(self, peer: Peer, writing: bool) -> bool:
        """Whether to serve a request, or to answer that we are busy."""

    def load_node(self, node: Node) -> float | None:
        """None while there is no value yet."""

    def store_nodes(self, values: Mapping[Node, float]) -> None:
        """Take one write request."""


class OpcUaServer:
    """Serves `exposed` in the background from now until `close`."""

    def __init__(self, address: Address, exposed: Sequence[Exposed], values: Values) -> None:
        security = security_for(address)
        self._loop = BackgroundLoop()
        try:
            self._server = self._loop.run(self._start(address, security, exposed, values), None)
        except BaseException as error:
            self._loop.close()
            if isinstance(error, OSError):
                raise cannot_listen(address, error) from None
            raise
        self.url = str(replace(address, port=self._server.bserver.port))

    def close(self) -> None:
        if not self._loop.closed:
            with suppress(TimeoutError):
                self._loop.run(self._server.bserver.stop(), 2)
            self._loop.close()

    async def _start(
        self, address: Address, security: Security, exposed: Sequence[Exposed], values: Values
    ) -> Any:
        server = asyncua.Server(user_manager=_UserManager(security))
        server.name = server.manufacturer_name = "pumptwin"
        server.product_uri = NAMESPACE
        server.limits.max_message_size = MAX_MESSAGE_BYTES
        server.limits.max_chunk_count = MAX_MESSAGE_BYTES // server.limits.max_recv_buffer
        await server.init()
        await server.set_application_uri(security.application_uri)
        server.set_endpoint(address.endpoint)
        server.iserver.max_pending_activation_seconds = _GREETING_S
        server.iserver.certificate, server.iserver.private_key = security.certificate, security.key
        server.set_security_policy(_ENCRYPTED if security.certificate else [ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.UserNameIdentityToken if security.user else ua.AnonymousIdentityToken])
        service = _Attributes(server.iserver.aspace, values)
        await server.register_namespace(NAMESPACE)
        for item in exposed:
            await service.expose(server, item)
        server.iserver.attribute_service = service
        await server.start()
        self._sampler = asyncio.create_task(service.feed_subscriptions(server.iserver.subscription_service))
        return server


class _SessionUser(User):
    def __init__(self) -> None:
        super().__init__(UserRole.User)
        self.peer = Peer()


class _UserManager:
    """Checks each session's certificate, as asyncua opens a plain channel even where it offers none."""

    def __init__(self, security: Security) -> None:
        self._security = security

    def get_user(
        self, _server: Any, username: str | None, password: str | None, certificate: bytes | None
    ) -> User | None:
        trusted = self._security.certificate is None or self._security.trusts(certificate)
        return _SessionUser() if trusted and self._security.admits(username, password) else None


class _Attributes(AttributeService):
    """Answers for the exposed nodes from `values`, a whole request at a time."""

    def __init__(self, space: Any, values: Values) -> None:
        super().__init__(space)
        self._space = space
        self._values = values
        self._exposed: dict[ua.NodeId, Exposed] = {}

    async def expose(self, server: Any, item: Exposed) -> None:
        identity = node_id(item.node, await _namespace_index(server, item.node))
        if identity in self._space:
            raise ProgramError(f"Node {item.node} is taken. Give {item.name} another in the tag map.")
        name = ua.QualifiedName(item.name, identity.NamespaceIndex)
        variable = await server.nodes.objects.add_variable(identity, name, 0, VARIANT_TYPES[item.code])
        await variable.set_writable(item.writable)
        self._exposed[identity] = item
        server.set_attribute_value_callback(identity, lambda *_: self._data(item))
        server.set_attribute_value_setter(identity, lambda *_: None)  # keeps the callback in place

    def read(self, params: Any, user: User) -> list[ua.DataValue]:
        if user.role == UserRole.Admin:  # the server's own housekeeping
            return super().read(params, user)
        with self._values.lock:
            if not self._values.admit(user.peer, writing=False):
                raise ServiceError(ua.StatusCodes.BadServerTooBusy)
            return super().read(params, user)

    async def write(self, params: Any, user: User) -> list[ua.StatusCode]:
        if user.role == UserRole.Admin:
            return await super().write(params, user)
        codes = [self._write_status(write) for write in params.NodesToWrite]
        taken = {
            self._exposed[write.NodeId].node: write.Value.Value.Value
            for write, code in zip(params.NodesToWrite, codes, strict=True)
            if code == ua.StatusCodes.Good
        }
        with self._values.lock:
            if not self._values.admit(user.peer, writing=True):
                raise ServiceError(ua.StatusCodes.BadServerTooBusy)
            if taken:
                self._values.store_nodes(taken)
        return [ua.StatusCode(code) for code in codes]

    async def feed_subscriptions(self, service: Any) -> None:
        while True:
            await asyncio.sleep(_SAMPLE_S)
            if service.subscriptions:
                with self._values.lock:
                    samples = {identity: self._data(item) for identity, item in self._exposed.items()}
                for identity, data in samples.items():  # asyncua passes on only those that changed.
                    await self._space.write_attribute_value(identity, ua.AttributeIds.Value, data)

    def _data(self, item: Exposed) -> ua.DataValue:
        with self._values.lock:
            value = self._values.load_node(item.node)
        if value is None:
            return ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadWaitingForInitialData))
        variant = ua.Variant(bool(value) if item.code == "?" else value, VARIANT_TYPES[item.code])
        return ua.DataValue(variant, SourceTimestamp=datetime.now(UTC))

    def _write_status(self, write: Any) -> int:
        item = self._exposed.get(write.NodeId)
        if write.NodeId not in self._space:
            return ua.StatusCodes.BadNodeIdUnknown
        if item is None or not item.writable or write.AttributeId != ua.AttributeIds.Value:
            return ua.StatusCodes.BadNotWritable
        data = write.Value
        if write.IndexRange or (data.StatusCode is not None and not data.StatusCode.is_good()):
            return ua.StatusCodes.BadWriteNotSupported
        if data.Value.VariantType != VARIANT_TYPES[item.code] or not isinstance(
            data.Value.Value, int | float
        ):
            return ua.StatusCodes.BadTypeMismatch
        return ua.StatusCodes.Good


async def _namespace_index(server: Any, node: Node) -> int:
    if isinstance(node.namespace, str):
        return await server.register_namespace(node.namespace)
    if node.namespace > MAX_NAMESPACE_INDEX:
        raise ProgramError(
            f"Node {node}: a served namespace index may be up to {MAX_NAMESPACE_INDEX}. Use a URI."
        )
    for index in range(len(await server.get_namespace_array()), node.namespace + 1):
        await server.register_namespace(f"{NAMESPACE}:{index}")
    return node.namespace

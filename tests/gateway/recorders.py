"""Stock pymodbus and asyncua servers that record each request, as PLCs that we did not write."""

from contextlib import contextmanager
from unittest.mock import AsyncMock, patch

from gateway.links.opcua.loop import BackgroundLoop

MODBUS_READS = {1, 2, 3, 4}


class ModbusRecorder:
    """`requests` holds (function, address, count). `holding` maps addresses to values, and no others exist.

    Without it, the first 8,192 exist, and are zero.
    """

    def __init__(self, holding=None, port=0, refused_functions=()):
        self.requests = []
        self._refused = refused_functions
        self._loop = BackgroundLoop()
        self._server = self._loop.run(self._start(holding, port), 10)
        self.port = self._server.transport.sockets[0].getsockname()[1]
        self.url = f"modbus://127.0.0.1:{self.port}"

    @property
    def writes(self):
        return [request for request in self.requests if request[0] not in MODBUS_READS]

    def set(self, address, values, function=3):
        """Change registers, or with function 1, 2 or 4 another table, as the PLC's program would."""
        self._loop.run(self._server.async_setValues(1, function, address, list(values)), 10)

    def get(self, address, count=1, function=3):
        return self._loop.run(self._server.async_getValues(1, function, address, count), 10)

    async def _start(self, holding, port):
        from pymodbus.server import ModbusTcpServer
        from pymodbus.simulator import DataType, SimData, SimDevice

        def bits():
            return [SimData(0, values=[False] * 1024, datatype=DataType.BITS)]

        def registers(values):
            return [SimData(address, values=value, datatype=DataType.REGISTERS) for address, value in values]

        tables = bits(), bits(), registers((holding or {0: [0] * 8192}).items()), registers([(0, [0] * 1024)])
        server = ModbusTcpServer(
            SimDevice(0, simdata=tables), address=("127.0.0.1", port), trace_pdu=self._record
        )
        await server.serve_forever(background=True)
        return server

    def _record(self, sending, pdu):
        if not sending:
            self.requests.append(
                (pdu.function_code, getattr(pdu, "address", None), getattr(pdu, "count", None))
            )
            if pdu.function_code in self._refused:
                return pdu.respondExp(1)
        return pdu

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.run(self._server.shutdown(), 10)
        self._loop.close()


class OpcUaRecorder:
    """Serves `nodes`, string ids with (value, VariantType name). `requests` holds (service, ids)."""

    def __init__(self, nodes, namespace="urn:pumptwin", port=0, read_only=()):
        self.requests = []
        self.ignore_writes, self.index_ranges = False, True
        self._loop = BackgroundLoop()
        self._nodes = {}
        self._server = self._loop.run(self._start(nodes, namespace, port, read_only), 60)
        self.url = f"opc.tcp://127.0.0.1:{self._server.bserver.port}"

    @property
    def writes(self):
        return [request for request in self.requests if request[0] == "write"]

    def set(self, name, value, status="Good", stamp=None):
        from asyncua import ua

        node, kind = self._nodes[name]
        data = ua.DataValue(ua.Variant(value, kind), ua.StatusCode(getattr(ua.StatusCodes, status)), stamp)
        self._loop.run(self._server.write_attribute_value(node.nodeid, data), 10)

    @contextmanager
    def keeping_sessions(self):
        """As in a PLC, a session outlasts its connection. Yields a list of the sessions made meanwhile."""
        from asyncua.server.uaprocessor import UaProcessor

        made, create = [], self._server.iserver.create_session

        def counted(*arguments, **options):
            made.append(create(*arguments, **options))
            return made[-1]

        with (
            patch.object(UaProcessor, "close", AsyncMock()),
            patch.object(self._server.iserver, "create_session", counted),
        ):
            yield made

    def limit_reads(self, nodes):
        from asyncua import ua

        limit = self._server.get_node(ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead)
        self._loop.run(limit.write_value(nodes, ua.VariantType.UInt32), 10)

    def get(self, name):
        return self._loop.run(self._nodes[name][0].read_value(), 10)

    async def _start(self, nodes, namespace, port, read_only):
        from asyncua import Server, ua
        from asyncua.common.callback import CallbackType

        server = Server()
        await server.init()
        server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        await server.register_namespace("urn:someone:else")
        index = await server.register_namespace(namespace)
        for name, (value, type_name) in nodes.items():
            kind = ua.VariantType[type_name]
            node = await server.nodes.objects.add_variable(
                ua.NodeId(name, index), f"{index}:{name}", value, kind
            )
            await node.set_writable(name not in read_only)
            self._nodes[name] = node, kind

        async def record_read(event, _):
            for read in () if self.index_ranges else event.request_params.NodesToRead:
                read.IndexRange = None
            ours = [
                read.NodeId.Identifier
                for read in event.request_params.NodesToRead
                if read.NodeId.NamespaceIndex
            ]
            if event.is_external and ours:
                self.requests.append(("read", ours))

        async def record_write(event, _):
            if event.is_external:
                writes = event.request_params.NodesToWrite
                self.requests.append(("write", [write.NodeId.Identifier for write in writes]))
                if not self.index_ranges:
                    assert not any(write.IndexRange for write in writes)
                for write in writes if self.ignore_writes else ():
                    write.Value = await server.get_node(write.NodeId).read_data_value()

        server.subscribe_server_callback(CallbackType.PreRead, record_read)
        server.subscribe_server_callback(CallbackType.PreWrite, record_write)
        await server.start()
        return server

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.run(self._server.bserver.stop(), 10)
        self._loop.close()

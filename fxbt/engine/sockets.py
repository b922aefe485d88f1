"""ZeroMQ sockets, set up the same way everywhere."""

import zmq

ENDPOINT_FORM = "an endpoint looks like tcp://127.0.0.1:5555 or ipc://PATH"


def new_socket(kind: int, endpoint: str, max_frame_bytes: int) -> zmq.Socket[bytes]:
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    # Otherwise a peer that has gone away makes the process hang on exit.
    socket.setsockopt(zmq.LINGER, 0)
    socket.setsockopt(zmq.MAXMSGSIZE, max_frame_bytes)
    socket.setsockopt(zmq.IPV6, int("[" in endpoint))
    return socket

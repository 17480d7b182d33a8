package interop;

import java.util.function.BiConsumer;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** A client hook that sees, and may change, each request on its way to an address. */
record RequestHook(BiConsumer<String, RemotingCommand> before) implements RPCHook {
    @Override
    public void doBeforeRequest(String address, RemotingCommand request) {
        before.accept(address, request);
    }

    @Override
    public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
}

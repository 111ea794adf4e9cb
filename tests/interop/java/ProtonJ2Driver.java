import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import org.apache.qpid.protonj2.client.Client;
import org.apache.qpid.protonj2.client.Connection;
import org.apache.qpid.protonj2.client.ConnectionOptions;
import org.apache.qpid.protonj2.client.Delivery;
import org.apache.qpid.protonj2.client.Message;
import org.apache.qpid.protonj2.client.Receiver;
import org.apache.qpid.protonj2.client.ReceiverOptions;
import org.apache.qpid.protonj2.client.Sender;

final class ProtonJ2Driver extends Driver {
  private Connection connection;
  private Receiver receiver;
  private Delivery last;

  public static void main(String[] arguments) throws Exception {
    var url = new java.net.URI(arguments[0]);
    var options = new ConnectionOptions();
    if (!arguments[1].isEmpty()) {
      options.maxFrameSize(Integer.parseInt(arguments[1]));
    }
    var driver = new ProtonJ2Driver();
    try (Client client = Client.create()) {
      driver.connection = client.connect(url.getHost(), url.getPort(), options);
      driver.serve();
    }
  }

  @Override
  void send(String address, String body, String key, String partition) throws Exception {
    Message<String> message = Message.create(body).property("colour", "red");
    if (!key.isEmpty()) {
      message.annotation("x-opt-bridge.key", key);
    }
    if (!partition.isEmpty()) {
      message.annotation("x-opt-bridge.partition", Integer.valueOf(partition));
    }
    try (Sender sender = connection.openSender(address).openFuture().get()) {
      sender.send(message).awaitAccepted();
    }
  }

  @Override
  void attach(String address, String partition, String offset, String selector) throws Exception {
    var filters = new HashMap<String, Object>();
    filters.put("enmasse:partition-filter:uint", partition);
    filters.put("enmasse:offset-filter:ulong", offset);
    filters.put("jms-selector", selector);
    filters.values().removeIf(""::equals);
    filters.replaceAll((name, it) -> ("" + it).matches("-?\\d+") ? Long.valueOf("" + it) : it);
    var options = new ReceiverOptions().autoAccept(false);
    options.sourceOptions().filters(filters);
    receiver = connection.openReceiver(address, options).openFuture().get();
  }

  @Override
  Object[] receive() throws Exception {
    last = receiver.receive();
    Message<Object> message = last.message();
    Object body = message.body();
    return new Object[] {
      body instanceof byte[] bytes ? new String(bytes, StandardCharsets.UTF_8) : body,
      message.annotation("x-opt-bridge.partition"),
      message.annotation("x-opt-bridge.offset"),
      message.annotation("x-opt-bridge.key"),
      message.property("colour")
    };
  }

  @Override
  void settle(String outcome) throws Exception {
    switch (outcome) {
      case "release" -> last.release();
      case "reject" -> last.reject("test", "refused");
      default -> last.accept();
    }
  }

  @Override
  int drain(String address) throws Exception {
    receiver = connection.openReceiver(address, new ReceiverOptions().creditWindow(0));
    receiver.openFuture().get().addCredit(100).drain().get();
    int count = 0;
    while (receiver.tryReceive() != null) {
      count++;
    }
    return count;
  }

  @Override
  void begin() throws Exception {
    connection.defaultSession().beginTransaction();
  }

  @Override
  void end(boolean commits) throws Exception {
    try {
      if (commits) {
        connection.defaultSession().commitTransaction();
      } else {
        connection.defaultSession().rollbackTransaction();
      }
    } finally {
      begin();
    }
  }

  @Override
  void detach() {
    receiver.close();
  }

  @Override
  void temporary() throws Exception {
    connection.openDynamicReceiver().openFuture().get();
  }
}

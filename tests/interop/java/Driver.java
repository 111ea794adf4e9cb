import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Objects;

/** The line protocol of support/drivers.py. */
abstract class Driver {
  abstract void send(String address, String body, String key, String partition) throws Exception;

  abstract void attach(String address, String partition, String offset, String selector)
      throws Exception;

  abstract Object[] receive() throws Exception;

  abstract void settle(String outcome) throws Exception;

  abstract int drain(String address) throws Exception;

  abstract void detach() throws Exception;

  abstract void temporary() throws Exception;

  /** All that follows is in a transaction. */
  abstract void begin() throws Exception;

  /** Ends that transaction, and begins the next. */
  abstract void end(boolean commits) throws Exception;

  Object[] run(String[] words) throws Exception {
    switch (words[0]) {
      case "send" -> send(words[1], words[2], words[3], words[4]);
      case "attach" -> attach(words[1], words[2], words[3], words[4]);
      case "settle" -> settle(words[1]);
      case "detach" -> detach();
      case "temporary" -> temporary();
      case "begin" -> begin();
      case "commit", "rollback" -> end(words[0].equals("commit"));
      case "drain" -> {
        return new Object[] {drain(words[1])};
      }
      default -> {
        return receive();
      }
    }
    return new Object[0];
  }

  void serve() throws Exception {
    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = lines.readLine()) != null; ) {
      var answer = new StringBuilder("ok");
      try {
        for (Object field : run(line.split("\t", -1))) {
          answer.append('\t').append(Objects.toString(field, ""));
        }
      } catch (Exception error) {
        answer = new StringBuilder("error\t" + error + " " + error.getCause());
      }
      System.out.println(answer);
    }
  }
}

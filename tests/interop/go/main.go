// Azure go-amqp behind the line protocol of support/drivers.py.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
)

var (
	ctx      = context.Background()
	session  *amqp.Session
	receiver *amqp.Receiver
	last     *amqp.Message
)

func number(text string) any {
	if value, err := strconv.Atoi(text); err == nil {
		return value
	}
	return text
}

func send(address, body, key, partition string) error {
	sender, err := session.NewSender(ctx, address, nil)
	if err != nil {
		return err
	}
	defer sender.Close(ctx)
	message := amqp.NewMessage([]byte(body))
	message.ApplicationProperties = map[string]any{"colour": "red"}
	message.Annotations = amqp.Annotations{}
	if key != "" {
		message.Annotations["x-opt-bridge.key"] = key
	}
	if partition != "" {
		message.Annotations["x-opt-bridge.partition"] = number(partition)
	}
	return sender.Send(ctx, message, nil)
}

func attach(address, partition, offset, selector string) (err error) {
	var filters []amqp.LinkFilter
	if partition != "" {
		filters = append(filters, amqp.NewLinkFilter("enmasse:partition-filter:uint", 0, number(partition)))
	}
	if offset != "" {
		filters = append(filters, amqp.NewLinkFilter("enmasse:offset-filter:ulong", 0, number(offset)))
	}
	if selector != "" {
		filters = append(filters, amqp.NewSelectorFilter(selector))
	}
	receiver, err = session.NewReceiver(ctx, address, &amqp.ReceiverOptions{Filters: filters})
	return err
}

func receive() (fields []any, err error) {
	if last, err = receiver.Receive(ctx, nil); err != nil {
		return nil, err
	}
	body, place := last.Value, last.Annotations
	if body == nil {
		body = string(last.GetData())
	}
	return []any{body, place["x-opt-bridge.partition"], place["x-opt-bridge.offset"],
		place["x-opt-bridge.key"], last.ApplicationProperties["colour"]}, nil
}

func drain(address string) (fields []any, err error) {
	if receiver, err = session.NewReceiver(ctx, address, &amqp.ReceiverOptions{Credit: -1}); err != nil {
		return nil, err
	}
	if err = receiver.IssueCredit(100); err != nil {
		return nil, err
	}
	// This client drains with a credit of 0, which takes back what it gave. So it receives first.
	for count := 0; ; count++ {
		patience, cancel := context.WithTimeout(ctx, 3*time.Second)
		message, err := receiver.Receive(patience, nil)
		cancel()
		if err != nil {
			return []any{count}, receiver.DrainCredit(ctx, nil)
		}
		if err = receiver.AcceptMessage(ctx, message); err != nil {
			return nil, err
		}
	}
}

func run(name string, with []string) ([]any, error) {
	switch name {
	case "send":
		return nil, send(with[0], with[1], with[2], with[3])
	case "attach":
		return nil, attach(with[0], with[1], with[2], with[3])
	case "receive":
		return receive()
	case "drain":
		return drain(with[0])
	case "detach":
		return nil, receiver.Close(ctx)
	case "temporary":
		_, err := session.NewReceiver(ctx, "", &amqp.ReceiverOptions{DynamicAddress: true})
		return nil, err
	}
	switch with[0] {
	case "release":
		return nil, receiver.ReleaseMessage(ctx, last)
	case "reject":
		return nil, receiver.RejectMessage(ctx, last, nil)
	}
	return nil, receiver.AcceptMessage(ctx, last)
}

func main() {
	frameSize, _ := strconv.Atoi(os.Args[2])
	connection, err := amqp.Dial(ctx, os.Args[1], &amqp.ConnOptions{MaxFrameSize: uint32(frameSize)})
	if err == nil {
		defer connection.Close()
		session, err = connection.NewSession(ctx, nil)
	}
	if err != nil {
		log.Fatal(err)
	}
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<22)
	for lines.Scan() {
		words := strings.Split(lines.Text(), "\t")
		fields, err := run(words[0], words[1:])
		if err != nil {
			fmt.Printf("error\t%q\n", err.Error())
			continue
		}
		fmt.Print("ok")
		for _, field := range fields {
			fmt.Print("\t")
			if field != nil {
				fmt.Print(field)
			}
		}
		fmt.Println()
	}
}

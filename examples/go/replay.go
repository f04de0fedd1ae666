// Plays the recorded Pong screens, and checks each observation and action against the recording. The game outlives its
// replica, and stays on the revision that it began with.
//
//	playfield serve examples/policies/pong.onnx
//	make -C examples/go && examples/go/build/replay 127.0.0.1:50051 examples/recorded [CA_FILE]
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "playfield/v1"
)

const attempts = 8

// A session is a Play stream, and what another replica would need to go on with its game.
type session struct {
	ctx      context.Context
	client   pb.PolicyServiceClient
	stream   pb.PolicyService_PlayClient
	history  []*pb.EarlierScreens
	revision string
}

func (s *session) step(request *pb.PlayRequest) (*pb.PlayResponse, error) {
	if request.NewGame {
		s.history, s.revision = nil, ""
	}
	reply, err := s.exchange(request)
	for attempt := 1; attempt < attempts && worthRetrying(err); attempt++ {
		time.Sleep(10 * time.Millisecond << attempt)
		reply, err = s.exchange(request)
	}
	if err != nil {
		return nil, err
	}
	s.history = append(s.history, &pb.EarlierScreens{Screen: request.Screen, PreviousScreen: request.PreviousScreen})
	if spare := len(s.history) - int(reply.History); spare > 0 {
		s.history = s.history[spare:]
	}
	s.revision = reply.Revision
	return reply, nil
}

func (s *session) exchange(request *pb.PlayRequest) (*pb.PlayResponse, error) {
	if s.stream == nil {
		stream, err := s.client.Play(s.ctx)
		if err != nil {
			return nil, err
		}
		s.stream, request.History, request.GameRevision = stream, s.history, s.revision
	}
	// If this fails, Recv has the status.
	_ = s.stream.Send(request)
	// Traefik holds back a stream's error until we close our side. A reply that is only late still comes.
	stream := s.stream
	closing := time.AfterFunc(250*time.Millisecond, func() { _ = stream.CloseSend() })
	reply, err := stream.Recv()
	if !closing.Stop() || err != nil {
		s.stream = nil
	}
	return reply, err
}

func worthRetrying(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.Internal, codes.Canceled, codes.Unknown:
		return true
	}
	return false
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 && len(os.Args) != 4 {
		log.Fatal("usage: replay HOST:PORT RECORDED_DIR [CA_FILE]")
	}
	transport := grpc.WithInsecure()
	if len(os.Args) == 4 {
		transport = grpc.WithTransportCredentials(must(credentials.NewClientTLSFromFile(os.Args[3], "")))
	}
	connection := must(grpc.Dial(os.Args[1], transport))
	defer connection.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if token := os.Getenv("PLAYFIELD_POLICY_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	game := session{ctx: ctx, client: pb.NewPolicyServiceClient(connection)}

	read := func(name string) []byte { return must(os.ReadFile(filepath.Join(os.Args[2], name))) }
	screen := func(step int, which string) *pb.Screen {
		return &pb.Screen{Format: pb.PixelFormat_PIXEL_FORMAT_PNG, Data: read(fmt.Sprintf("%d-%s.png", step, which))}
	}
	for step, expected := range strings.Fields(string(read("actions.txt"))) {
		request := &pb.PlayRequest{
			Game: "pong", NewGame: step == 0, Greedy: true, ReturnObservation: true, Screen: screen(step, "screen"),
		}
		if step > 0 {
			request.PreviousScreen = screen(step, "previous")
		}
		reply := must(game.step(request))
		if reply.Name != expected || !bytes.Equal(reply.Observation.Data, read(fmt.Sprintf("%d-observation.bin", step))) {
			log.Fatalf("step %d differs from the recording", step)
		}
		fmt.Printf("%s for %d frames, by revision %s: as recorded\n", reply.Name, reply.Repeat, reply.Revision)
	}
}

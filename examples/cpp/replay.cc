// Sends the recorded Pong screens through Play, and checks each observation and action against the recording.
//
//   playfield serve examples/policies/pong.onnx
//   make -C examples/cpp && examples/cpp/build/replay 127.0.0.1:50051 examples/recorded
#include <grpcpp/grpcpp.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

#include "playfield/v1/policy.grpc.pb.h"

namespace pf = playfield::v1;

static std::string ReadFile(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

static void LoadScreen(pf::Screen* screen, const std::string& path) {
  screen->set_format(pf::PIXEL_FORMAT_PNG);
  screen->set_data(ReadFile(path));
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: replay HOST:PORT RECORDED_DIR\n";
    return 2;
  }
  const std::string folder = std::string(argv[2]) + "/";
  auto stub = pf::PolicyService::NewStub(grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  auto stream = stub->Play(&context);

  std::ifstream actions(folder + "actions.txt");
  int steps = 0, wrong = 0;
  for (std::string expected; actions >> expected; ++steps) {
    const std::string stem = folder + std::to_string(steps);
    pf::PlayRequest request;
    request.set_game("pong");
    request.set_new_game(steps == 0);
    request.set_greedy(true);
    request.set_return_observation(true);
    LoadScreen(request.mutable_screen(), stem + "-screen.png");
    if (steps > 0) LoadScreen(request.mutable_previous_screen(), stem + "-previous.png");

    pf::PlayResponse reply;
    if (!stream->Write(request) || !stream->Read(&reply)) break;
    const bool right = reply.name() == expected && reply.observation().data() == ReadFile(stem + "-observation.bin");
    wrong += !right;
    std::cout << reply.name() << " for " << reply.repeat() << " frames: " << (right ? "as recorded" : "DIFFERS") << "\n";
  }
  stream->WritesDone();
  const grpc::Status status = stream->Finish();
  if (!status.ok()) std::cerr << status.error_message() << "\n";
  return status.ok() && steps > 0 && wrong == 0 ? 0 : 1;
}

# On Debian: apt-get install g++ pkg-config libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc
BUILD ?= build
PROTOS := ../../protos
STUBS := $(addprefix $(BUILD)/playfield/v1/,spec.pb.cc policy.pb.cc policy.grpc.pb.cc)

$(BUILD)/replay: replay.cc $(PROTOS)/playfield/v1/spec.proto $(PROTOS)/playfield/v1/policy.proto
	mkdir -p $(BUILD)
	protoc -I $(PROTOS) --cpp_out=$(BUILD) --grpc_out=$(BUILD) --plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) \
		$(filter %.proto,$^)
	$(CXX) -std=c++17 -I $(BUILD) -o $@ replay.cc $(STUBS) $$(pkg-config --cflags --libs grpc++ protobuf)

# Builds from Debian's packages, with no download:
#   apt-get install golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev \
#       protobuf-compiler protoc-gen-go protoc-gen-go-grpc
# With Go modules instead: make stubs && go mod tidy && go build -o build/replay .
BUILD ?= build
PROTOS := ../../protos
SOURCES := $(addprefix $(PROTOS)/playfield/v1/,spec.proto policy.proto)
generate = protoc -I $(PROTOS) --go_out=module=playfield:$(1) --go-grpc_out=module=playfield:$(1) $(SOURCES)

$(BUILD)/replay: replay.go $(SOURCES)
	mkdir -p $(BUILD)/src/playfield
	$(call generate,$(BUILD)/src/playfield)
	GO111MODULE=off CGO_ENABLED=0 GOPATH=$(abspath $(BUILD)):/usr/share/gocode go build -o $@ replay.go

.PHONY: stubs
stubs:
	$(call generate,.)

// The protos' go_package is playfield/v1. In a module of another name, give protoc your own path for each file, as in
// --go_opt=Mplayfield/v1/policy.proto=YOUR_MODULE/playfield/v1.
module playfield

go 1.19

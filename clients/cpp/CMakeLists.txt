cmake_minimum_required(VERSION 3.21)
project(betahat VERSION 0.1.0 LANGUAGES CXX)

option(BETAHAT_CONFORMANCE "Build the conformance runner, which needs nlohmann/json" OFF)

find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)

# The stubs are generated here because they must match the installed protobuf exactly.
cmake_path(SET proto_root NORMALIZE "${PROJECT_SOURCE_DIR}/../../proto")
file(GLOB protos CONFIGURE_DEPENDS "${proto_root}/betahat/v1/*.proto")
set(stub_root "${PROJECT_BINARY_DIR}/generated")
foreach(proto IN LISTS protos)
  cmake_path(GET proto STEM stem)
  foreach(suffix pb.h pb.cc grpc.pb.h grpc.pb.cc)
    list(APPEND stubs "${stub_root}/betahat/v1/${stem}.${suffix}")
  endforeach()
endforeach()
file(MAKE_DIRECTORY "${stub_root}")
add_custom_command(
  OUTPUT ${stubs}
  COMMAND protobuf::protoc -I "${proto_root}" --cpp_out "${stub_root}" --grpc_out "${stub_root}"
          "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>" ${protos}
  DEPENDS ${protos}
  VERBATIM)

add_library(betahat_stubs ${stubs})
target_compile_features(betahat_stubs PUBLIC cxx_std_17)
target_include_directories(betahat_stubs SYSTEM PUBLIC "${stub_root}")
target_link_libraries(betahat_stubs PUBLIC gRPC::grpc++ protobuf::libprotobuf)

if(PROJECT_IS_TOP_LEVEL)
  add_compile_options(-Wall -Wextra -Wpedantic)
endif()

add_library(betahat src/client.cc src/connection.cc src/prediction.cc src/stream.cc src/table.cc)
add_library(betahat::betahat ALIAS betahat)
# Reading gRPC's headers is most of the work, so it is done once.
set_target_properties(betahat PROPERTIES UNITY_BUILD ON)
target_include_directories(betahat PUBLIC include)
target_link_libraries(betahat PUBLIC betahat_stubs)

if(PROJECT_IS_TOP_LEVEL)
  foreach(example first device)
    add_executable(${example} examples/${example}.cc)
    target_link_libraries(${example} PRIVATE betahat)
  endforeach()
endif()

if(BETAHAT_CONFORMANCE)
  find_package(nlohmann_json REQUIRED)
  add_executable(conformance test/conformance.cc)
  target_link_libraries(conformance PRIVATE betahat nlohmann_json::nlohmann_json)
endif()

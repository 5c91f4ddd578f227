# muster_messages(NAME imports...) compiles proto/NAME.proto into proto_NAME.
function(muster_messages name)
  list(TRANSFORM ARGN PREPEND proto_ OUTPUT_VARIABLE imports)
  add_custom_command(
    OUTPUT ${name}.pb.cc ${name}.pb.h
    COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} -I ${protobuf_INCLUDE} --cpp_out ${PROJECT_BINARY_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    # common/descriptors.h has the reason.
    COMMAND sed -i -e "/^\\/\\/ @@protoc_insertion_point(includes)/i #include \"common/descriptors.h\""
            -e "s/::[a-zA-Z_:]*AddDescriptorsRunner dynamic_init/::muster::LateDescriptors dynamic_init/" ${name}.pb.cc
    DEPENDS ${name}.proto
    VERBATIM)
  muster_library(proto_${name} ${name}.pb.cc USES dep::protobuf ${imports})
  target_include_directories(proto_${name} SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
  target_compile_options(proto_${name} PRIVATE -w)
  add_custom_target(generate_${name} DEPENDS ${name}.pb.h)
  add_dependencies(proto_${name} generate_${name})
  add_dependencies(generate generate_${name})
endfunction()

add_custom_target(generate)
muster_messages(search)
muster_messages(metrics)
muster_messages(health)
muster_messages(saves)
muster_messages(job health saves search)
muster_messages(experiment job metrics)
muster_messages(tuning_api experiment)
muster_messages(node)
muster_messages(launch job)
muster_messages(supervisor launch)
muster_messages(exam)
muster_messages(agent exam launch node)
muster_messages(store experiment launch node)
muster_messages(files)
muster_messages(files_api files saves)
muster_messages(api files launch metrics node)
muster_messages(cli job)
muster_messages(explanation job)
muster_messages(sharing_api api explanation)
muster_messages(upkeep)
muster_messages(history)
muster_messages(console_api api history)

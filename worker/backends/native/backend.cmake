find_program(PODIUM_LLVM_CONFIG REQUIRED
             NAMES llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config-23 llvm-config)
execute_process(COMMAND ${PODIUM_LLVM_CONFIG} --prefix OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
option(PODIUM_STATIC_LLVM "Link only the parts of LLVM that podium uses, so that each process starts sooner" OFF)
set(PODIUM_LLVM_LIBRARY "" CACHE FILEPATH "LLVM's library, when cross-compiling")
if(PODIUM_LLVM_LIBRARY)
    set(llvm_library ${PODIUM_LLVM_LIBRARY})
elseif(PODIUM_STATIC_LLVM)
    execute_process(COMMAND ${PODIUM_LLVM_CONFIG} --link-static --libfiles --system-libs orcjit passes native
                    OUTPUT_VARIABLE llvm_library COMMAND_ERROR_IS_FATAL ANY)
    separate_arguments(llvm_library UNIX_COMMAND "${llvm_library} -lstdc++")
    # These serve only Windows manifests and Clang's analyzer.
    list(FILTER llvm_library EXCLUDE REGEX "^-l(xml2|z3)$|/libz3\\.so[.0-9]*$")
    if(BUILD_TESTING) # Each test program would take seconds to link.
        execute_process(COMMAND ${PODIUM_LLVM_CONFIG} --link-shared --libfiles OUTPUT_VARIABLE shared_llvm
                        OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
        set(llvm_library "$<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>,${shared_llvm},${llvm_library}>")
    endif()
else()
    execute_process(COMMAND ${PODIUM_LLVM_CONFIG} --link-shared --libfiles OUTPUT_VARIABLE llvm_library
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
find_library(PODIUM_ONEDNN dnnl REQUIRED)
find_path(PODIUM_ONEDNN_HEADERS dnnl.h REQUIRED)
find_package(OpenMP REQUIRED)

podium_list_folder(worker ${CMAKE_CURRENT_LIST_DIR}/calls)
file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(podium_worker PRIVATE ${native_sources})
target_include_directories(podium_worker SYSTEM PRIVATE ${llvm_prefix}/include ${PODIUM_ONEDNN_HEADERS})
target_link_libraries(podium_worker PRIVATE ${llvm_library} ${PODIUM_ONEDNN} OpenMP::OpenMP_C m)

# OpenBLAS's OpenMP build is safe to call from several threads and starts none of its own, unlike its other two.
find_library(PODIUM_OPENBLAS openblas PATH_SUFFIXES openblas-openmp REQUIRED)
target_link_libraries(podium_worker PRIVATE ${PODIUM_OPENBLAS})

// Stands in for NVRTC. It compiles the same source with g++, into a library that the emulated
// driver loads.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>

#include "common.h"

namespace {

struct Program {
    std::string source;
    std::string log;
    std::string image;
};

constexpr int SUCCESS = 0;
constexpr int COMPILATION_FAILED = 6;
constexpr int ARCHS[] = {70, 75, 80, 86, 89, 90, 120};

// A GPU faults on a misaligned vector, and nothing catches an index outside a shared array. Here
// both trap.
constexpr char COMPILER[] =
    "g++ -x c++ -std=c++17 -O1 -march=native -ffp-contract=off -fno-math-errno "
    "-fno-strict-aliasing -w -pipe -shared -fPIC -nostdlib "
    "-fvisibility=hidden -fno-gnu-unique -fsanitize=alignment,bounds,signed-integer-overflow "
    "-fsanitize-undefined-trap-on-error "
    "-include '" SHIM "'";

std::string read_and_delete(const std::string& path) {
    std::ifstream file(path);
    unlink(path.c_str());
    return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
    *major = 12;
    *minor = 8;
    return SUCCESS;
}

int nvrtcGetNumSupportedArchs(int* count) {
    *count = std::size(ARCHS);
    return SUCCESS;
}

int nvrtcGetSupportedArchs(int* archs) {
    std::copy(std::begin(ARCHS), std::end(ARCHS), archs);
    return SUCCESS;
}

int nvrtcCreateProgram(Program** program, const char* source, const char* name, int, const char**,
                       const char**) {
    log_event(std::string("compile ") + name);
    *program = new Program{source, {}, {}};
    return SUCCESS;
}

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    int arch = 0;
    for (int i = 0; i < count; i++) {
        sscanf(options[i], "--gpu-architecture=sm_%d", &arch);
    }
    const std::string source = temporary_file(program->source + "\nEXPORT_KERNEL\n");
    const std::string library = source + ".so";
    const std::string log = source + ".log";
    const std::string files = " '" + source + "' -o '" + library + "' -lm -lc 2> '" + log + "'";
    const std::string target = " -D__CUDA_ARCH__=" + std::to_string(10 * arch);
    const int status = system((COMPILER + target + files).c_str());
    unlink(source.c_str());
    program->log = read_and_delete(log);
    program->image = read_and_delete(library);
    program->image.insert(
        0, std::to_string(arch) + " " + std::to_string(program->image.size()) + "\n");
    return status == 0 ? SUCCESS : COMPILATION_FAILED;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) {
    *size = program->log.size() + 1;
    return SUCCESS;
}

int nvrtcGetProgramLog(Program* program, char* log) {
    strcpy(log, program->log.c_str());
    return SUCCESS;
}

int nvrtcGetCUBINSize(Program* program, size_t* size) {
    *size = program->image.size();
    return SUCCESS;
}

int nvrtcGetCUBIN(Program* program, char* image) {
    program->image.copy(image, program->image.size());
    return SUCCESS;
}

int nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return SUCCESS;
}

}

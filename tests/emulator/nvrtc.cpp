// Stands in for NVRTC. It compiles the same source with g++, into a library that the emulated driver loads.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>

#include "common.h"

namespace {

struct Program {
    std::string source, log, image;
};

constexpr int ARCHS[] = {70, 75, 80, 86, 89, 90, 120};

// A GPU faults on a misaligned vector, and nothing catches an index outside a shared array. Here both trap.
constexpr char COMPILER[] =
    "g++ -x c++ -std=c++17 -O1 -march=native -ffp-contract=off -fno-math-errno -fno-strict-aliasing -w -pipe -shared "
    "-fPIC -nostdlib "
    "-fvisibility=hidden -fno-gnu-unique -fsanitize=alignment,bounds,signed-integer-overflow "
    "-fsanitize-undefined-trap-on-error "
    "-include '" SHIM "'";

std::string take(const std::string& path) {
    std::ifstream file(path);
    unlink(path.c_str());
    return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 8, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHS), 0; }
int nvrtcGetSupportedArchs(int* archs) { return std::copy(std::begin(ARCHS), std::end(ARCHS), archs), 0; }

int nvrtcCreateProgram(Program** program, const char* source, const char* name, int, const char**, const char**) {
    note(std::string("compile ") + name);
    return *program = new Program{source, {}, {}}, 0;
}

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    int arch = 0;
    for (int i = 0; i < count; i++) sscanf(options[i], "--gpu-architecture=sm_%d", &arch);
    const std::string source = temporary_file(program->source + "\nEXPORT_KERNEL\n"), library = source + ".so",
                      log = source + ".log";
    const std::string files = " '" + source + "' -o '" + library + "' -lm -lc 2> '" + log + "'";
    const int status = system((COMPILER + (" -D__CUDA_ARCH__=" + std::to_string(10 * arch)) + files).c_str());
    unlink(source.c_str());
    program->log = take(log), program->image = take(library);
    program->image.insert(0, std::to_string(arch) + " " + std::to_string(program->image.size()) + "\n");
    return status == 0 ? 0 : 6;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->image.size(), 0; }
int nvrtcGetCUBIN(Program* program, char* image) { return program->image.copy(image, program->image.size()), 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, *program = nullptr, 0; }
}

/* A qemu-user plug-in that counts guest instructions, and prints the count at each getppid(2).
 * Debian ships no plug-in header, so the few functions of API version 1 are declared here. */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

enum { ADD_U64 = 0, AARCH64_GETPPID = 173 };
typedef void (*on_block)(uint64_t id, void *block);
typedef void (*on_syscall)(uint64_t id, unsigned cpu, int64_t number, int64_t result);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, on_block callback);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t id, on_syscall callback);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int op, void *target, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void *block);

int qemu_plugin_version = 1;
static uint64_t count;

static void count_block(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD_U64, &count, qemu_plugin_tb_n_insns(block));
}

static void report(uint64_t id, unsigned cpu, int64_t number, int64_t result) {
    if (number == AARCH64_GETPPID) fprintf(stderr, "instructions %" PRIu64 "\n", count);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, count_block);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, report);
    return 0;
}

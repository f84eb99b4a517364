//go:build shim

// The formats are those of the Linux Standard Base ("Exception Frames") and DWARF 4, section 6.4.
#include "ehframe.h"
#include <string.h>

#if defined(__x86_64__)
enum { FP_REGISTER = 6, SP_REGISTER = 7 };
#elif defined(__aarch64__)
enum { FP_REGISTER = 29, SP_REGISTER = 31 };
#else
#error "cudaguard supports x86-64 and aarch64"
#endif

enum { PE_FORMAT = 0x0f, PE_RELATIVE_TO = 0x70, PE_PCREL = 0x10, PE_DATAREL_SDATA4 = 0x3b };
enum { OP_DEREF = 0x06, OP_BREG0 = 0x70 };
enum { MAX_REMEMBERED = 8 };

// Reading past the end gives zeros and sets `failed`, so callers check once, when they are done.
struct reader {
    uintptr_t at, end;
    bool failed;
};

static struct reader read_at(const cg_module *module, uintptr_t address) {
    uintptr_t end = cg_segment_end(module, address);
    return (struct reader){.at = address, .end = end ? end : address, .failed = !end};
}

// Splits off the next `length` bytes.
static struct reader take(struct reader *from, uint64_t length) {
    if (from->failed || length > from->end - from->at) {
        *from = (struct reader){.failed = true};
        return *from;
    }
    from->at += length;
    return (struct reader){.at = from->at - length, .end = from->at};
}

static uint64_t read_fixed(struct reader *from, size_t length) {
    struct reader bytes = take(from, length);
    uint64_t value = 0;
    if (!bytes.failed && bytes.at) memcpy(&value, (const void *)bytes.at, length);
    return value;
}

static uint64_t read_leb(struct reader *from, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = read_fixed(from, 1);
        value |= (byte & 0x7f) << shift;
        if (byte & 0x80) continue;
        if (is_signed && byte & 0x40 && shift + 7 < 64) value |= UINT64_MAX << (shift + 7);
        return value;
    }
    from->failed = true;
    return 0;
}

static uint64_t read_uleb(struct reader *from) {
    return read_leb(from, false);
}

// Signed numbers stay unsigned here, so that arithmetic on damaged data merely wraps.
static uint64_t read_sleb(struct reader *from) {
    return read_leb(from, true);
}

static uint64_t read_pointer(struct reader *from, uint8_t encoding) {
    uint64_t base = (encoding & PE_RELATIVE_TO) == PE_PCREL ? from->at : 0;
    switch (encoding & PE_FORMAT) {
    case 0x00:
    case 0x04:
    case 0x0c:
        return base + read_fixed(from, 8);
    case 0x01:
        return base + read_uleb(from);
    case 0x02:
        return base + read_fixed(from, 2);
    case 0x03:
        return base + read_fixed(from, 4);
    case 0x09:
        return base + read_sleb(from);
    case 0x0a:
        return base + (int16_t)read_fixed(from, 2);
    case 0x0b:
        return base + (int32_t)read_fixed(from, 4);
    default:
        from->failed = true;
        return 0;
    }
}

// The body of the CIE or FDE at `address`.
static struct reader read_entry(const cg_module *module, uintptr_t address) {
    struct reader from = read_at(module, address);
    return take(&from, read_fixed(&from, 4));
}

// The address of the last FDE that starts at or before `address`, from the linker's sorted index; or 0.
static uintptr_t find_fde(const cg_module *module, uintptr_t address) {
    uintptr_t header = 0;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        if (module->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
            header = module->dlpi_addr + module->dlpi_phdr[i].p_vaddr;
    }
    struct reader from = read_at(module, header);
    uint8_t version = read_fixed(&from, 1);
    uint8_t frame_encoding = read_fixed(&from, 1);
    uint8_t count_encoding = read_fixed(&from, 1);
    uint8_t row_encoding = read_fixed(&from, 1);
    read_pointer(&from, frame_encoding);
    uint32_t count = read_pointer(&from, count_encoding);
    struct {
        int32_t start, fde;
    } row;
    struct reader rows = take(&from, count * sizeof row);
    if (rows.failed || version != 1 || row_encoding != PE_DATAREL_SDATA4) return 0;

    uintptr_t fde = 0;
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = (low + high) / 2;
        memcpy(&row, (const void *)(rows.at + middle * sizeof row), sizeof row);
        if (header + row.start <= address) {
            fde = header + row.fde;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return fde;
}

// What the functions of one CIE have in common.
struct common {
    uint64_t code_factor, data_factor, pc_register;
    uint8_t pointer_encoding;
    bool has_extras, signal;
    struct reader program;
};

static struct common read_common(struct reader from) {
    struct common common = {0};
    uint32_t id = read_fixed(&from, 4);
    uint8_t version = read_fixed(&from, 1);
    struct reader letters = from;
    while (read_fixed(&from, 1)) {
    }
    common.code_factor = read_uleb(&from);
    common.data_factor = read_sleb(&from);
    common.pc_register = version == 1 ? read_fixed(&from, 1) : read_uleb(&from);

    uint8_t letter = read_fixed(&letters, 1);
    common.has_extras = letter == 'z';
    if (id != 0 || (version != 1 && version != 3) || (letter && !common.has_extras)) from.failed = true;
    struct reader extras = take(&from, common.has_extras ? read_uleb(&from) : 0);
    while (common.has_extras && (letter = read_fixed(&letters, 1))) {
        if (letter == 'R') common.pointer_encoding = read_fixed(&extras, 1);
        if (letter == 'P') read_pointer(&extras, read_fixed(&extras, 1));
        if (letter == 'L') read_fixed(&extras, 1);
        if (letter == 'S') common.signal = true;
    }
    common.program = from;
    common.program.failed |= extras.failed;
    return common;
}

// Where a value is. `base` is an enum cg_base, or LOST.
struct place {
    int base;
    bool is_saved;
    uint64_t offset;
};

enum { LOST = -1 };

struct row {
    struct place cfa, pc, fp;
};

struct machine {
    const struct common *common;
    uintptr_t location;
    struct row row, initial, remembered[MAX_REMEMBERED];
    size_t remembered_count;
    struct place ignored;
};

static int base_of(uint64_t number) {
    if (number == SP_REGISTER) return CG_FROM_SP;
    return number == FP_REGISTER ? CG_FROM_FP : LOST;
}

static struct place *column(struct machine *machine, struct row *row, uint64_t number) {
    if (number == machine->common->pc_register) return &row->pc;
    return number == FP_REGISTER ? &row->fp : &machine->ignored;
}

// Realigned stacks and signal frames use one form of expression: a register plus an offset, perhaps loaded.
static struct place read_expression(struct reader *program) {
    struct reader from = take(program, read_uleb(program));
    struct place place = {.base = base_of(read_fixed(&from, 1) - OP_BREG0)};
    place.offset = read_sleb(&from);
    if (from.at < from.end) {
        place.is_saved = read_fixed(&from, 1) == OP_DEREF;
        if (!place.is_saved || from.at < from.end) place.base = LOST;
    }
    if (from.failed) place.base = LOST;
    return place;
}

enum instruction {
    NOP,
    SET_LOC,
    ADVANCE_LOC1,
    ADVANCE_LOC2,
    ADVANCE_LOC4,
    OFFSET_EXTENDED,
    RESTORE_EXTENDED,
    UNDEFINED,
    SAME_VALUE,
    REGISTER,
    REMEMBER_STATE,
    RESTORE_STATE,
    DEF_CFA,
    DEF_CFA_REGISTER,
    DEF_CFA_OFFSET,
    DEF_CFA_EXPRESSION,
    EXPRESSION,
    OFFSET_EXTENDED_SF,
    DEF_CFA_SF,
    DEF_CFA_OFFSET_SF,
    VAL_OFFSET,
    VAL_OFFSET_SF,
    VAL_EXPRESSION,
    NEGATE_RA_STATE = 0x2d,
    GNU_ARGS_SIZE = 0x2e,
    // These three hold their first operand in their low bits.
    ADVANCE_LOC = 0x40,
    OFFSET = 0x80,
    RESTORE = 0xc0,
    OPERAND_BITS = 0x3f,
};

// Carries out an instruction that says where register `number` is.
static void place_register(struct machine *machine, struct reader *from, int instruction, uint64_t number) {
    struct place place = {.base = LOST};
    switch (instruction) {
    case OFFSET:
    case OFFSET_EXTENDED:
    case OFFSET_EXTENDED_SF:
        place.base = CG_FROM_CFA;
        place.offset = read_leb(from, instruction == OFFSET_EXTENDED_SF) * machine->common->data_factor;
        break;
    case RESTORE:
    case RESTORE_EXTENDED:
        place = *column(machine, &machine->initial, number);
        break;
    case SAME_VALUE:
        place.base = CG_UNCHANGED;
        break;
    case EXPRESSION:
        place = read_expression(from);
        if (place.is_saved) place.base = LOST;
        break;
    case VAL_EXPRESSION:
        read_expression(from);
        break;
    case REGISTER:
    case VAL_OFFSET:
    case VAL_OFFSET_SF:
        read_uleb(from);
        break;
    case UNDEFINED:
        break;
    default:
        from->failed = true;
    }
    *column(machine, &machine->row, number) = place;
}

static void execute(struct machine *machine, struct reader *from) {
    const struct common *common = machine->common;
    struct place *cfa = &machine->row.cfa;
    int byte = (int)read_fixed(from, 1);
    int instruction = byte > OPERAND_BITS ? byte & ~OPERAND_BITS : byte;
    switch (instruction) {
    case NOP:
    case NEGATE_RA_STATE: // return addresses are stripped whether or not they are signed
        break;
    case GNU_ARGS_SIZE:
        read_uleb(from);
        break;
    case SET_LOC:
        machine->location = read_pointer(from, common->pointer_encoding);
        break;
    case ADVANCE_LOC:
        machine->location += (byte & OPERAND_BITS) * common->code_factor;
        break;
    case ADVANCE_LOC1:
    case ADVANCE_LOC2:
    case ADVANCE_LOC4:
        machine->location += read_fixed(from, 1U << (instruction - ADVANCE_LOC1)) * common->code_factor;
        break;
    case REMEMBER_STATE:
        from->failed |= machine->remembered_count == MAX_REMEMBERED;
        if (!from->failed) machine->remembered[machine->remembered_count++] = machine->row;
        break;
    case RESTORE_STATE:
        from->failed |= machine->remembered_count == 0;
        if (!from->failed) machine->row = machine->remembered[--machine->remembered_count];
        break;
    case DEF_CFA:
    case DEF_CFA_SF:
        *cfa = (struct place){.base = base_of(read_uleb(from))};
        cfa->offset = instruction == DEF_CFA ? read_uleb(from) : read_sleb(from) * common->data_factor;
        break;
    case DEF_CFA_REGISTER:
        *cfa = (struct place){.base = base_of(read_uleb(from)), .offset = cfa->offset};
        break;
    case DEF_CFA_OFFSET:
        cfa->offset = read_uleb(from);
        break;
    case DEF_CFA_OFFSET_SF:
        cfa->offset = read_sleb(from) * common->data_factor;
        break;
    case DEF_CFA_EXPRESSION:
        *cfa = read_expression(from);
        break;
    case OFFSET:
    case RESTORE:
        place_register(machine, from, instruction, byte & OPERAND_BITS);
        break;
    default:
        place_register(machine, from, instruction, read_uleb(from));
    }
}

static bool run_until(struct machine *machine, struct reader program, uintptr_t address) {
    while (!program.failed && program.at < program.end && machine->location <= address) {
        execute(machine, &program);
    }
    return !program.failed;
}

static union cg_rule pack(const struct row *row, bool signal) {
    if (row->cfa.base <= CG_UNCHANGED || row->pc.base <= CG_UNCHANGED || row->fp.base == LOST) {
        return (union cg_rule){.bits = 0};
    }
    union cg_rule rule = {{
        .cfa_base = row->cfa.base,
        .cfa_offset = (int64_t)row->cfa.offset / 8,
        .cfa_is_saved = row->cfa.is_saved,
        .pc_base = row->pc.base,
        .pc_offset = (int64_t)row->pc.offset / 8,
        .fp_base = row->fp.base,
        .fp_offset = (int64_t)row->fp.offset / 8,
        .signal = signal,
    }};
    bool fits = (uint64_t)rule.cfa_offset * 8 == row->cfa.offset &&
                (uint64_t)rule.pc_offset * 8 == row->pc.offset &&
                (uint64_t)rule.fp_offset * 8 == row->fp.offset;
    return fits ? rule : (union cg_rule){.bits = 0};
}

union cg_rule cg_find_rule(const cg_module *module, uintptr_t address) {
    struct reader fde = read_entry(module, find_fde(module, address));
    uintptr_t cie = fde.at;
    cie -= read_fixed(&fde, 4);
    struct common common = read_common(read_entry(module, cie));
    uintptr_t start = read_pointer(&fde, common.pointer_encoding);
    uintptr_t length = read_pointer(&fde, common.pointer_encoding & PE_FORMAT);
    if (common.has_extras) take(&fde, read_uleb(&fde));

    struct machine machine = {.common = &common, .location = start};
    bool understood = address - start < length && run_until(&machine, common.program, address);
    machine.initial = machine.row;
    if (!understood || !run_until(&machine, fde, address)) return (union cg_rule){.bits = 0};
    return pack(&machine.row, common.signal);
}

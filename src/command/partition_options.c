#include "cipher/cipher.h"
#include "command/job.h"

#define CIPHER_CHOICE(name, descriptor) "|" name

const lg_option lg_partition_option_table[] = {
    {"cipher", LG_CIPHER, LG_JOB_OFFSET(partition.cipher),
     LG_ANALYSES | LG_EVALUATE | LG_GE | LG_RANK | LG_PLAN | LG_SIMULATE,
     &(LG_CIPHER_TABLE(CIPHER_CHOICE))[1], NULL,
     "the cipher; identified from a key, plaintext and ciphertext if not given, else aes"},
    {"target", LG_CHOICE, LG_JOB_OFFSET(partition.target),
     LG_ANALYSES | LG_EVALUATE | LG_GE | LG_RANK | LG_PLAN | LG_SIMULATE,
     "sbox-out|sbox-in|last-round|last-round-xor|plaintext|ciphertext|sbox-out-xor|round-out|round-"
     "xor",
     NULL, "the intermediate value"},
    {"model", LG_CHOICE, LG_JOB_OFFSET(partition.model), LG_ANALYSES | LG_GE | LG_PLAN,
     "hw|id|bits|bit0|bit1|bit2|bit3|bit4|bit5|bit6|bit7", NULL, "how the value becomes a class"},
    {"byte", LG_BYTE_LIST, LG_JOB_OFFSET(partition.bytes),
     LG_ANALYSES | LG_EVALUATE | LG_GE | LG_RANK | LG_PLAN | LG_SIMULATE, "LIST", NULL,
     "bytes to use, such as 0,3-5; all if not given"},
    {"round", LG_INTEGER, LG_JOB_OFFSET(partition.round), LG_DETECT | LG_SNR, "N", "1",
     "the round of sbox-in, sbox-out, round-out or round-xor", 1, 16},
    {"classes", LG_INTEGER, LG_JOB_OFFSET(partition.class_count), LG_DETECT | LG_SNR, "N", NULL,
     "refuse labels of N or more", 2, 65536},
    {"min-label", LG_NUMBER, LG_JOB_OFFSET(partition.min_label), LG_DETECT | LG_SNR, "N", NULL,
     "the negative label of class 0; the lowest label if not given", -65536, 1},
    {"fixed", LG_HEX, LG_JOB_OFFSET(partition.fixed_plaintext), LG_DETECT | LG_SNR | LG_EVALUATE,
     "HEX", NULL, "traces with this plaintext are group 0, the rest group 1"},
    {"fixed-key", LG_HEX, LG_JOB_OFFSET(partition.fixed_key), LG_DETECT | LG_SNR | LG_EVALUATE,
     "HEX", NULL, "traces with this key are group 0, the rest group 1"},
    {0},
};

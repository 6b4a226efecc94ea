/* The public factor-graph API. */
#include "check.h"
#include "model/factor_graph.h"

TEST(key_belief_is_the_product_over_traces) {
    const char *text = "NC 2\nTABLE t\nVAR SINGLE k\nPUB MULTI p\nVAR MULTI x\nVAR MULTI y\n"
                       "PROPERTY x = k ^ p\nPROPERTY y = t[x]";
    const uint8_t table[] = {1, 0}, plaintext[] = {0, 1};
    const double evidence[] = {log(0.2), log(0.8), log(0.9), log(0.1)};
    const lg_matrix inputs[] = {
        {0}, lg_matrix_of(plaintext, LG_U8, 2, 1), {0}, lg_matrix_of(evidence, LG_F64, 2, 2)};
    double key_belief[2];
    LG_SCOPED(lg_context) context = NULL;
    LG_SCOPED(lg_factor_graph) graph = NULL;
    assert_ok(lg_context_create(&context, &error));
    assert_ok(lg_factor_graph_create(text, &(lg_graph_table){"t", lg_matrix_of(table, LG_U8, 1, 2)},
                                     1, &graph, &error));
    assert_string_equal(lg_factor_graph_get_info(graph).variables[3].name, "y");
    assert_ok(lg_compute_beliefs(context, graph, inputs, 2, 1, (double *[4]){key_belief}, &error));
    assert_near(exp(key_belief[0]), 0.72 / 0.74, 1e-12);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(key_belief_is_the_product_over_traces)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

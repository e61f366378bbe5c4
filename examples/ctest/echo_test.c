// Sends 100 numbers over a connection to itself, and checks that they arrive.

#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCount = 100 };

static void must(int is_done) {
  if (is_done) return;
  perror("echo_test");
  exit(1);
}

static struct rdma_cm_id* endpoint(int flags) {
  const struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  struct ibv_qp_init_attr queues = {.cap = {1, kCount, 1, 1, 0}, .sq_sig_all = 1};
  struct rdma_addrinfo* address = NULL;
  struct rdma_cm_id* id = NULL;
  must(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &address) == 0);
  must(rdma_create_ep(&id, address, NULL, &queues) == 0);
  rdma_freeaddrinfo(address);
  return id;
}

static void* send_numbers(void* unused) {
  struct rdma_cm_id* id = endpoint(0);
  int number = 0;
  struct ibv_mr* mr = rdma_reg_msgs(id, &number, sizeof number);
  must(mr != NULL && rdma_connect(id, NULL) == 0);
  for (struct ibv_wc done; number < kCount; ++number) {
    must(rdma_post_send(id, NULL, &number, sizeof number, mr, 0) == 0);
    must(rdma_get_send_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS);
  }
  rdma_destroy_ep(id);
  rdma_dereg_mr(mr);
  return unused;
}

int main(void) {
  struct rdma_cm_id* listener = endpoint(RAI_PASSIVE);
  struct rdma_cm_id* id = NULL;
  pthread_t sender = 0;
  must(rdma_listen(listener, 1) == 0 && pthread_create(&sender, NULL, send_numbers, NULL) == 0);
  must(rdma_get_request(listener, &id) == 0);

  static int numbers[kCount];
  struct ibv_mr* mr = rdma_reg_msgs(id, numbers, sizeof numbers);
  for (int i = 0; i < kCount; ++i) must(rdma_post_recv(id, NULL, &numbers[i], sizeof i, mr) == 0);
  must(rdma_accept(id, NULL) == 0);
  for (int i = 0; i < kCount; ++i) {
    struct ibv_wc done;
    must(rdma_get_recv_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS && numbers[i] == i);
  }
  pthread_join(sender, NULL);
  rdma_destroy_ep(id);
  rdma_dereg_mr(mr);
  rdma_destroy_ep(listener);
  return 0;
}

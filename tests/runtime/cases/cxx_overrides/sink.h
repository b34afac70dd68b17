#define KEPT __attribute__((noinline))
#define EXPORTED __attribute__((visibility("default")))

extern volatile long checksum;

struct EXPORTED Sink {
  long id = 7;
  virtual void close();
  virtual void put(long n) = 0;
  virtual void skip(long count, long size);
};

struct EXPORTED Socket : Sink {
  void put(long n) override;
};

// Tells the property which object the next call is on.
EXPORTED void expect(Sink *sink);
extern "C" EXPORTED Sink *make_plugin();
